// Reports a call that has ended: in the metrics, in the log and to its caller.
#pragma once

#include <grpcpp/server_context.h>

#include <string>

#include "absl/status/status.h"
#include "server/metrics/metrics.h"
#include "server/rpc/auth/tokens.h"

namespace warpfold {

// The first value of one of the caller's headers, or else empty.
absl::string_view HeaderOf(const grpc::ServerContextBase& context, const char* name);

struct Identity {
  // Call this when the call starts, since gRPC forgets the peer when its connection breaks.
  static Identity Of(const grpc::ServerContextBase& context);

  std::string peer;
  std::string request_id;  // The caller's x-request-id if that is short and plain, or a new one.
};

struct Ending {
  Method method;
  double seconds;  // That it took to answer.
  absl::Status status;
  const Grant* grant;                  // Null if the caller had no valid token.
  const Identity* identity = nullptr;  // If null, it is looked up only when it is needed.
};

// Counts and logs the call, and gives the status to finish it with. Finishing it afterwards means
// that the metrics already include a call when its caller has the answer.
grpc::Status Report(const Ending& ending, grpc::CallbackServerContext& context, Metrics& metrics);

}  // namespace warpfold
