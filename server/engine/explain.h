// Says how a request would run.
#pragma once

#include "common/reply.h"
#include "common/spec.h"
#include "server/engine/resources.h"
#include "server/engine/runner.h"

namespace warpfold {

// With a listing this may take as long as a compilation.
absl::StatusOr<Explanation> ExplainRequest(Resources& resources, Runner& runner,
                                           const ExplainSpec& spec);

}  // namespace warpfold
