// A batch of any size, as a series of messages.
#pragma once

#include <span>
#include <vector>

#include "client/cpp/internal/routing.h"
#include "client/cpp/internal/task.h"
#include "client/cpp/internal/transport.h"

namespace warpfold::internal {

// If a message fails as a whole after earlier ones have run, their replies are kept, and its error
// becomes that of every step that is left.
TaskOr<std::vector<absl::StatusOr<Reply>>> Batch(Call& call, Servers& servers,
                                                 std::span<const ReduceRequest> steps);

}  // namespace warpfold::internal
