// Settings of gRPC, protobuf and the system that hold for the whole process.
#pragma once

#include "server/rpc/options.h"

namespace warpfold {

// Call it once, before anything listens.
void PrepareProcess(const RpcOptions& options);

}  // namespace warpfold
