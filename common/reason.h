// Why a call failed, for the failures whose status code alone does not tell a program what to do.
#pragma once

#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace warpfold {

enum class Reason {
  // RESOURCE_EXHAUSTED.
  kMessageTooLarge,  // A request or a reply does not fit in one message. It can be streamed.
  kOverloaded,       // Other calls hold what this one needs. It may succeed later, or elsewhere.
  kComputeLimit,     // The work takes longer than --max-compute-seconds.
  kMemoryLimit,      // A memory budget, or the device's memory, has no room for it.
  kRequestLimit,     // The request has more of something than this server ever accepts.

  // UNAVAILABLE.
  kShuttingDown,
  kDeviceFailed,

  // ABORTED.
  kStepFailed,    // An earlier step of the batch, whose result this one needs, has failed.
  kStateChanged,  // Another call changed the running state during this stream.

  // FAILED_PRECONDITION.
  kWrongServer,  // The caller's earlier calls for this running state went to another server.

  // RESOURCE_EXHAUSTED.
  kDiskFull,  // The state folder has no room for a change to a persistent tensor.
};

// As on the wire: "MESSAGE_TOO_LARGE" and so on.
const char* Name(Reason reason);

// Gives nothing for a name that only a newer server knows.
std::optional<Reason> ParseReason(std::string_view name);

// A status carries its reason as a payload, which Within keeps.
absl::Status WithReason(absl::Status status, Reason reason);
std::optional<Reason> ReasonOf(const absl::Status& status);

absl::StatusCode CodeOf(Reason reason);

// A failure with that reason and its status code, and the pieces joined as its message.
template <typename... Pieces>
absl::Status Failure(Reason reason, const Pieces&... pieces) {
  return WithReason(absl::Status(CodeOf(reason), absl::StrCat(pieces...)), reason);
}

}  // namespace warpfold
