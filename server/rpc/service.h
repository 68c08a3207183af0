// warpfold.v1.WarpfoldService: sends each method through the gate to its handler.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "server/rpc/call.h"
#include "server/rpc/rpc_server.h"

namespace warpfold {

inline constexpr const char* kServiceName = "warpfold.v1.WarpfoldService";

// `engine` and `gate` must outlive the service.
std::unique_ptr<grpc::Service> MakeService(Engine& engine, CallGate& gate,
                                           const RpcOptions& options);

}  // namespace warpfold
