// What a RESOURCE_EXHAUSTED failure lets the client do next.
//
// A server gives each such failure a reason. Two kinds still arrive without one: those of gRPC
// itself, which refuses an oversized request and resets calls when it is short of memory, and those
// of a server that is older than reasons.
#pragma once

#include <cstddef>

#include "absl/status/status.h"
#include "client/cpp/internal/routing.h"
#include "client/cpp/internal/task.h"
#include "client/cpp/internal/transport.h"

namespace warpfold::internal {

// Whether it is RESOURCE_EXHAUSTED with no reason.
bool IsUnexplained(const absl::Status& failure);

// If `failure` is unexplained, asks the server for its present limit on a message. Gives
// MESSAGE_TOO_LARGE if a request of `request_bytes` is over that limit, and otherwise `failure`.
Task<absl::Status> IdentifyOversizedRequest(Call& call, Server& server, size_t request_bytes,
                                            absl::Status failure);

// Whether a request that failed as one message should be sent again as a stream.
bool ShouldStream(const absl::Status& failure, Effect effect);

// Whether a step that failed in a batch may succeed in a call of its own.
bool ShouldRunAlone(const absl::Status& step_failure);

}  // namespace warpfold::internal
