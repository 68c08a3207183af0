#include "server/engine/explain.h"

#include "common/status.h"

namespace warpfold {

absl::StatusOr<Explanation> ExplainRequest(const ExplainSpec& spec, const Request& request,
                                           const Compiler& compiler) {
  const Task& task = request.task;
  Explanation explanation = {.equation = Equation(spec.inputs, request.problem),
                             .arch = compiler.arch(),
                             .strategy = "none"};
  for (size_t k = 0; k < request.labels.size(); ++k) {
    explanation.results.push_back(
        {request.labels[k], {task.fold.outputs()[k].dtype, request.problem.result}});
  }
  for (const bool reduced : {false, true}) {
    for (const Loop& loop : reduced ? task.plan.reduced : task.plan.kept) {
      if (loop.extent == 1) continue;
      explanation.loops.push_back({loop.extent,
                                   reduced,
                                   {loop.strides.begin(), loop.strides.begin() + task.plan.inputs},
                                   loop.strides[kResultOperand]});
    }
  }
  if (request.problem.outputs == 0) return explanation;

  const Outline outline = compiler.Describe(task);
  explanation.strategy = outline.strategy;
  explanation.blocks = outline.blocks;
  explanation.threads_per_block = outline.threads_per_block;
  explanation.blocks_per_output = outline.blocks_per_output;
  explanation.kernel = outline.KernelName();
  explanation.arguments = compiler.Arguments(task);
  if (spec.listing != Listing::kNone) {
    WF_ASSIGN_OR_RETURN(explanation.listing, compiler.List(task, spec.listing));
  }
  return explanation;
}

}  // namespace warpfold
