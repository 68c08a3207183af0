// From flags to where data goes: resident tensors, and partial and running states. Mistakes in the
// flags are marked with Usage.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/cli/flags.h"
#include "client/cli/inputs/inputs.h"
#include "common/request.h"

namespace warpfold::cli {

// `name` is NAME or @NAME. If it is empty, the server picks one for a new tensor.
absl::StatusOr<Destination> BuildDestination(const std::string& name, const WriteFlags& flags,
                                             const Lookup& lookup);

// Where `put` sends each tensor of a model. Its name is the prefix.
absl::StatusOr<Destination> BuildModelDestination(const PutFlags& flags);

// Refuses the flags that describe X, if there is no X.
absl::Status CheckFlagsOfX(const InputFlags& flags);

// Refuses flags that contradict each other, or that would have no effect.
absl::Status CheckReduceFlags(const ReduceFlags& flags);

// Sets the destinations, partial, shard and running state of a request that has its spec.
absl::Status AddDestinations(const ReduceFlags& flags, const Lookup& lookup,
                             ReduceRequest& request);

}  // namespace warpfold::cli
