// Says how a request would run, from its plan.
#pragma once

#include "common/reply.h"
#include "common/spec.h"
#include "server/engine/planning/request_plan.h"

namespace warpfold {

// Plans the request that `spec` stands for, as if its operands were sent inline.
absl::StatusOr<RequestPlan> PlanExplained(const ExplainSpec& spec, const Compiler& compiler,
                                          fold::FusionCache& folds, const EngineOptions& limits);

// The tasks of all its steps, in order. Sections that repeat count once.
std::vector<const PlannedTask*> TasksOf(const RequestPlan& plan);

// The one that a reply would name. Null if there are none.
const PlannedTask* MainTask(const RequestPlan& plan);

// All but `listing` and `compiled`.
Explanation Explain(const RequestPlan& plan, const ExplainSpec& spec, const Compiler& compiler);

}  // namespace warpfold
