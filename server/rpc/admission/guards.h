// Limits on gRPC's own services, whose calls do not pass the gate.
#pragma once

#include <grpcpp/support/server_interceptor.h>

#include <cstdint>
#include <memory>

namespace warpfold {

class CallGate;

using Guard = std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>;

// Reflection takes a thread for each stream and parses what it is sent, which a caller without a
// token must not be able to cause. `gate` must outlive the server.
Guard GuardReflection(const CallGate& gate);

// A health watcher needs no token and never ends, so only `most` are let in.
Guard LimitWatchers(int64_t most);

}  // namespace warpfold
