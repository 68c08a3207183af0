#include "server/engine/estimate.h"

#include <algorithm>
#include <cmath>
#include <variant>
#include <vector>

#include "common/status.h"
#include "server/engine/request.h"

namespace warpfold {
namespace {

// Planning a step twice would slow a batch of small ones, and they cannot add up to much.
constexpr int64_t kFewElements = 1 << 20;

// Where the type is not known yet, f32 stands in.
TensorType GuessType(const Operand& operand, const Store& store) {
  if (const auto* view = std::get_if<TensorView>(&operand)) return {view->dtype, view->layout};
  if (const auto* view = std::get_if<SharedView>(&operand)) return {view->dtype, view->layout};
  if (const auto* step = std::get_if<StepResult>(&operand)) {
    return {DType::kF32, step->view.value_or(Layout())};
  }
  const auto* resident = std::get_if<ResidentView>(&operand);
  if (resident == nullptr) return {DType::kF32};
  const TensorInfo info = store.Stat(resident->name).value_or(TensorInfo{.dtype = DType::kF32});
  return {info.dtype, resident->view.value_or(Layout{info.shape})};
}

absl::StatusOr<double> LeastSecondsOfStep(Resources& resources, const ReduceRequest& request) {
  WF_RETURN_IF_ERROR(CheckRequest(request));
  std::vector<TensorType> types;
  std::vector<DType> dtypes;
  Shape shape;
  for (const Operand& input : request.inputs) {
    const TensorType& type = types.emplace_back(GuessType(input, resources.store));
    dtypes.push_back(type.dtype);
    WF_ASSIGN_OR_RETURN(shape, Broadcast(shape, type.layout.shape));
  }
  if (ElementCount(shape).value_or(0) <= kFewElements) return 0;

  for (const TensorType& type : types) WF_RETURN_IF_ERROR(FootprintOf(type.layout).status());
  WF_ASSIGN_OR_RETURN(const Problem problem, MakeProblem(types, request.spec));
  WF_RETURN_IF_ERROR(CheckLimits(problem, request.spec.tuning, resources.options));
  WF_ASSIGN_OR_RETURN(const auto recipe, resources.recipes.Get(request.spec.reductions, dtypes));
  double least = HUGE_VAL;
  for (const Station& station : resources.stations) {
    least = std::min(least,
                     LeastSeconds(station, recipe->whole(), types, problem, request.spec.tuning));
  }
  return least;
}

}  // namespace

double LeastSeconds(const Station& station, const fold::Fold& fold,
                    std::span<const TensorType> inputs, const Problem& problem,
                    const Tuning& tuning) {
  if (problem.outputs == 0 || problem.length == 0) return 0;
  const Task task = {fold, MakePlan(inputs, problem, fold.uses_index()), tuning};
  return station.device().Estimate(task).least_seconds;
}

double LeastSeconds(Resources& resources, std::span<const absl::StatusOr<ReduceRequest>> steps,
                    const std::stop_token& stop) {
  double seconds = 0;
  for (const absl::StatusOr<ReduceRequest>& step : steps) {
    if (stop.stop_requested()) break;
    if (step.ok()) seconds += LeastSecondsOfStep(resources, *step).value_or(0);
  }
  return seconds;
}

}  // namespace warpfold
