// Takes in a call's chunks.
#pragma once

#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "server/engine/runner.h"
#include "server/engine/slabs.h"
#include "server/engine/transfer.h"

namespace warpfold {

// For one thread at a time.
class Intake {
 public:
  explicit Intake(Runner& runner) : runner_(runner) {}

  // Expects all the bytes of a dense array. Errors call it `name`.
  void Gather(int tensor, std::string name, Array into);

  // Accepts the call and reads it to its end.
  absl::Status Receive(Inflow& inflow);

  // The same, visiting each slab as soon as it and all the gathered tensors are here.
  absl::Status Receive(Inflow& inflow, Slabs* slabs,
                       absl::FunctionRef<absl::Status(const Slab&)> visit);

 private:
  struct Gathering {
    std::string name;
    Array into;
    int64_t received = 0;
  };

  absl::Status Store(const Chunk& chunk);

  Runner& runner_;
  std::map<int, Gathering> gatherings_;
  int64_t missing_bytes_ = 0;
};

}  // namespace warpfold
