// Says how a request would run.
#pragma once

#include "common/reply.h"
#include "common/spec.h"
#include "server/device/device.h"
#include "server/engine/request.h"

namespace warpfold {

// With a listing this may take as long as a compilation.
absl::StatusOr<Explanation> ExplainRequest(const ExplainSpec& spec, const Request& request,
                                           const Compiler& compiler);

}  // namespace warpfold
