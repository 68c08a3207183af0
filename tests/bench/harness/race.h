// Checks the contestants of one heat, then times them in turn.
//
// Only times from the same round are divided by each other, so a noisy machine moves both alike.
#pragma once

#include <memory>
#include <vector>

#include "tests/bench/harness/contestant.h"
#include "tests/bench/harness/report.h"

namespace warpfold::bench {

struct Field {
  Contestant& warpfold;
  std::unique_ptr<Contestant> memory;    // May be null.
  std::unique_ptr<Contestant> baseline;  // Another build of the server, or null.
  std::vector<std::unique_ptr<Contestant>> peers;
};

// Fails if Warpfold or the baseline does, unless the baseline just lacks the operation. Any other
// contestant that fails is left out, and noted in the report.
absl::StatusOr<Row> Race(const Heat& heat, const Field& field, const Buffers& buffers,
                         Report& report);

}  // namespace warpfold::bench
