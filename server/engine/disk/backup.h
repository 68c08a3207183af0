// Copies a state folder, which a server may be changing. A backup is itself a state folder, so
// restoring one is the same copy the other way.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace warpfold::disk {

struct Copied {
  int64_t tensors = 0;
  int64_t bytes = 0;
  std::vector<std::string> left_out;  // Says which tensors are damaged, and how.
};

// The copy has every tensor as it was at one moment after the start, checked against its checksums.
// `to` must hold no state. Its catalogue is written last, so no server takes a copy that was cut
// short for a whole one.
//
// A copy that is `restoring` gives each running state a new id. Its count has gone back, so a
// handle from before must not go on with it.
absl::StatusOr<Copied> CopyStateFolder(const std::string& from, const std::string& to,
                                       bool restoring = false);

}  // namespace warpfold::disk
