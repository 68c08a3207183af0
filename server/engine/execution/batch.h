// Runs the steps of a batch, which share a lease until one needs a value on the host.
#pragma once

#include <span>
#include <vector>

#include "server/engine/execution/reducer.h"

namespace warpfold {

// As Engine::Batch. The steps' returned results share `room`.
absl::StatusOr<std::vector<absl::StatusOr<Reply>>> RunBatch(
    std::span<const absl::StatusOr<ReduceRequest>> steps, const Reducer& reducer, HostBudgets& host,
    Dispatcher& dispatcher, ReplyRoom room);

}  // namespace warpfold
