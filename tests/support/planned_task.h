#pragma once

#include <vector>

#include "common/status.h"
#include "server/cuda/cuda_compiler.h"
#include "server/engine/planning/explain.h"

namespace warpfold::test {

// The task that an engine would give a GPU for these inputs, if they were sent inline.
inline absl::StatusOr<Task> TaskFor(const std::vector<TensorType>& inputs, const ReduceSpec& spec) {
  fold::FusionCache folds;
  WF_ASSIGN_OR_RETURN(const RequestPlan plan,
                      PlanExplained({inputs, spec}, CudaCompiler(cuda::Target()), folds, {}));
  return MainTask(plan)->task;
}

}  // namespace warpfold::test
