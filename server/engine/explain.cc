#include "server/engine/explain.h"

#include <memory>
#include <vector>

#include "common/status.h"
#include "common/text.h"
#include "server/engine/request.h"

namespace warpfold {
namespace {

Explanation Describe(const ExplainSpec& spec, const Request& request, const Compiler& compiler) {
  const Task& task = request.task;
  Explanation explanation = {.equation = Equation(spec.inputs, request.problem),
                             .arch = compiler.arch(),
                             .strategy = "none"};
  explanation.results = request.results;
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
  return explanation;
}

// On the compilers' threads, which bound how many compilations run at once.
absl::StatusOr<std::string> List(CompileQueue& compilers,
                                 const std::shared_ptr<const Compiler>& compiler, const Task& task,
                                 Listing listing, const std::stop_token& stop) {
  const std::string key = absl::StrCat("listing ", static_cast<int>(listing), " ", compiler->arch(),
                                       " ", compiler->Describe(task).key);
  const auto make_job = [&] {
    return [=]() -> CompileQueue::Product {
      WF_ASSIGN_OR_RETURN(std::string text, compiler->List(task, listing));
      return std::make_shared<const std::string>(std::move(text));
    };
  };
  WF_ASSIGN_OR_RETURN(const auto text, compilers.Await(key, make_job, stop));
  return *static_cast<const std::string*>(text.get());
}

}  // namespace

absl::StatusOr<Explanation> ExplainRequest(Resources& resources, Runner& runner,
                                           const ExplainSpec& spec) {
  WF_ASSIGN_OR_RETURN(const Request request, Prepare(spec.inputs, spec.reduce, resources.options));
  const std::string& arch =
      spec.arch.empty() ? resources.stations.front().device().info().arch : spec.arch;
  std::vector<Station*> stations;
  for (Station& station : resources.stations) {
    if (station.device().info().arch == arch) stations.push_back(&station);
  }
  std::shared_ptr<const Compiler> compiler;
  if (stations.empty()) {
    if (spec.compile || !resources.options.make_compiler) {
      return Invalid("arch is ", Quoted(arch),
                     " but this server has no such device to compile for");
    }
    WF_ASSIGN_OR_RETURN(compiler, resources.options.make_compiler(arch));
  } else {
    compiler = {&stations.front()->device().compiler(), [](const Compiler*) {}};
  }
  Explanation explanation = Describe(spec, request, *compiler);
  if (request.problem.outputs == 0) return explanation;

  if (spec.listing != Listing::kNone) {
    WF_ASSIGN_OR_RETURN(explanation.listing, List(resources.compilers, compiler, request.task,
                                                  spec.listing, runner.stop()));
  }
  if (spec.compile) {
    for (Station* station : stations)
      WF_RETURN_IF_ERROR(runner.Fetch(*station, request.task).status());
  }
  explanation.compiled = spec.compile;
  return explanation;
}

}  // namespace warpfold
