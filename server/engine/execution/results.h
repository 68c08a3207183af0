// The memory for what a request makes, and its way to the caller or to resident tensors.
#pragma once

#include <optional>
#include <vector>

#include "server/engine/execution/operands.h"
#include "server/engine/execution/section_runner.h"
#include "server/engine/store/destination.h"

namespace warpfold {

// How much a call may return inline.
struct ReplyRoom {
  int64_t bytes = 0;
  ReserveReply reserve;  // May be empty.
};

struct Results {
  // Checks the destinations, and allocates all that the plan's results need. Without `room`, they
  // will follow the reply in chunks.
  static absl::StatusOr<Results> Reserve(const ReduceRequest& request, const RequestPlan& plan,
                                         const Operands& operands, ManagedDevices& devices,
                                         const ReplyRoom* room);

  void BindTo(SectionRunner& runner);

  // For a partial state that has taken less room than was reserved.
  void ShortenState(int64_t bytes);

  // Waits for the results, makes all the request's writes at once, and describes them in `reply`.
  absl::Status Publish(const ReduceRequest& request, const Store::Claim& claim,
                       Dispatcher& dispatcher);

  Reply reply;              // Moving it leaves its tensors' bytes where they are.
  int64_t reply_bytes = 0;  // Of those tensors.
  std::vector<Placement>
      placements;  // One for each planned result. Empty if it is only in the reply.
  std::optional<DeviceTensor> running_state;
  std::vector<uint8_t> weight_faults;  // One for each of the plan's checks.
};

}  // namespace warpfold
