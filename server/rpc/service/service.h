// warpfold.v1.WarpfoldService: sends each method through the gate to its handler.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "server/rpc/admission/call_gate.h"
#include "server/rpc/options.h"

namespace warpfold {

class Engine;

// `engine` and `gate` must outlive the service.
std::unique_ptr<grpc::Service> MakeService(Engine& engine, CallGate& gate,
                                           const RpcOptions& options);

}  // namespace warpfold
