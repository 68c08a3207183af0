#include "client/cpp/internal/refusals.h"

#include <optional>

#include "client/cpp/internal/calls.h"
#include "common/reason.h"
#include "proto/message_size.h"
#include "proto/status_codec.h"

namespace warpfold::internal {

bool IsUnexplained(const absl::Status& failure) {
  return absl::IsResourceExhausted(failure) && !codec::HasReason(failure);
}

Task<absl::Status> IdentifyOversizedRequest(Call& call, Server& server, size_t request_bytes,
                                            absl::Status failure) {
  if (!IsUnexplained(failure)) co_return failure;
  const absl::StatusOr<int64_t> limit = co_await MessageLimit(call, server);
  if (limit.ok()) WF_CO_RETURN_IF_ERROR(codec::CheckMessageSize("request", request_bytes, *limit));
  co_return failure;
}

bool ShouldStream(const absl::Status& failure, Effect effect) {
  if (!IsUnexplained(failure)) return ReasonOf(failure) == Reason::kMessageTooLarge;
  // An older server may mean that the results are too large, so a stream is worth one try. A
  // failure with a request id is the server's own, and changed nothing. One without may be a reset
  // that came after a write.
  return effect <= Effect::kReads || failure.GetPayload(kRequestIdPayload).has_value();
}

bool ShouldRunAlone(const absl::Status& step_failure) {
  const std::optional<Reason> reason = ReasonOf(step_failure);
  return reason == Reason::kMessageTooLarge || reason == Reason::kOverloaded ||
         IsUnexplained(step_failure);
}

}  // namespace warpfold::internal
