#include "server/plan/plan.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <string_view>
#include <tuple>

#include "common/status.h"

namespace warpfold {
namespace {

absl::StatusOr<std::vector<bool>> ReducedAxes(const Shape& shape,
                                              const std::optional<std::vector<int64_t>>& axes) {
  const int64_t rank = std::ssize(shape);
  std::vector<bool> reduced(rank, !axes.has_value());
  if (!axes) return reduced;
  for (const int64_t axis : *axes) {
    if (axis < -rank || axis >= rank) {
      return Invalid("axes has ", axis, " but shape ", ShapeToString(shape), " has ",
                     rank == 0 ? "no axes" : absl::StrCat("axes ", -rank, " to ", rank - 1));
    }
    const int64_t position = axis < 0 ? axis + rank : axis;
    if (reduced[position]) return Invalid("axes names axis ", position, " more than once");
    reduced[position] = true;
  }
  return reduced;
}

// One loop for each axis, in the caller's order.
std::vector<Loop> AxisLoops(std::span<const TensorType> inputs, const Problem& problem,
                            bool indexed) {
  const size_t rank = problem.shape.size();
  std::vector<Loop> loops(rank);
  for (size_t k = 0; k < inputs.size(); ++k) {
    const Shape& shape = inputs[k].layout.shape;
    const std::vector<int64_t> strides = StridesOf(inputs[k].layout);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] > 1) loops[rank - shape.size() + axis].strides[k] = strides[axis];
    }
  }
  const std::vector<int64_t> result_strides = StridesOf(problem.result);
  const bool keepdims = result_strides.size() == rank;
  auto result_stride = result_strides.rbegin();
  int64_t index_stride = indexed ? 1 : 0;
  for (size_t axis = rank; axis-- > 0;) {
    Loop& loop = loops[axis];
    loop.extent = problem.shape[axis];
    if (problem.reduced[axis]) {
      loop.strides[kIndexOperand] = index_stride;
      index_stride *= loop.extent;
      if (keepdims) ++result_stride;
    } else {
      loop.strides[kResultOperand] = *result_stride++;
    }
  }
  return loops;
}

int PrimaryInput(std::span<const TensorType> inputs, const std::vector<Loop>& loops) {
  std::vector<int64_t> bytes;
  for (size_t k = 0; k < inputs.size(); ++k) {
    int64_t& read = bytes.emplace_back(SizeOf(inputs[k].dtype));
    for (const Loop& loop : loops) read *= loop.strides[k] == 0 ? 1 : loop.extent;
  }
  return static_cast<int>(std::ranges::max_element(bytes) - bytes.begin());
}

void Reverse(Loop& loop, Positions& origin) {
  for (int k = 0; k < kOperands; ++k) {
    origin[k] += (loop.extent - 1) * loop.strides[k];
    loop.strides[k] = -loop.strides[k];
  }
}

bool Continues(const Loop& outer, const Loop& inner) {
  return std::ranges::equal(outer.strides, inner.strides,
                            [&](int64_t a, int64_t b) { return a == b * inner.extent; });
}

std::vector<Loop> Canonical(std::vector<Loop> loops, int primary) {
  // A loop along which the primary input stands still goes outermost.
  // Equal strides are ordered by the other operands, so the order never rests on the sort.
  std::ranges::sort(loops, std::greater(), [&](const Loop& loop) {
    const int64_t stride = std::abs(loop.strides[primary]);
    return std::tuple(stride == 0, stride, loop.strides, loop.extent);
  });
  std::vector<Loop> merged;
  for (const Loop& loop : loops) {
    if (!merged.empty() && Continues(merged.back(), loop)) {
      merged.back() = {merged.back().extent * loop.extent, loop.strides};
    } else {
      merged.push_back(loop);
    }
  }
  if (merged.empty()) merged.emplace_back();
  return merged;
}

}  // namespace

absl::StatusOr<Problem> MakeProblem(std::span<const TensorType> inputs, const ReduceSpec& spec) {
  if (inputs.empty() || inputs.size() > kMaxInputs) {
    return Invalid("the request has ", inputs.size(), " inputs; give x, and at most y and z too");
  }
  Problem problem;
  for (size_t k = 0; k < inputs.size(); ++k) {
    WF_RETURN_IF_ERROR(Within(InputName(k), FootprintOf(inputs[k].layout).status()));
    WF_ASSIGN_OR_RETURN(problem.shape, Broadcast(problem.shape, inputs[k].layout.shape));
  }
  WF_RETURN_IF_ERROR(Within("the inputs broadcast together", ElementCount(problem.shape).status()));
  WF_ASSIGN_OR_RETURN(problem.reduced, ReducedAxes(problem.shape, spec.axes));

  problem.outputs = problem.length = 1;
  for (size_t axis = 0; axis < problem.shape.size(); ++axis) {
    const bool reduced = problem.reduced[axis];
    (reduced ? problem.length : problem.outputs) *= problem.shape[axis];
    if (!reduced || spec.keepdims)
      problem.result.shape.push_back(reduced ? 1 : problem.shape[axis]);
  }
  if (spec.order == Order::kColumnMajor) {
    problem.result.strides = DenseStrides(problem.result.shape, spec.order);
  }
  return problem;
}

std::string Equation(std::span<const TensorType> inputs, const Problem& problem) {
  constexpr std::string_view kLetters = "ijklmnopqrstuvwxyzabcdefghABCDEF";
  static_assert(kLetters.size() == kMaxRank);
  const size_t rank = problem.shape.size();
  std::string equation;
  for (const TensorType& input : inputs) {
    if (&input != inputs.data()) equation += ',';
    equation += kLetters.substr(rank - input.layout.shape.size(), input.layout.shape.size());
  }
  equation += "->";
  for (size_t axis = 0; axis < rank; ++axis) {
    if (!problem.reduced[axis]) equation += kLetters[axis];
  }
  return equation;
}

Plan MakePlan(std::span<const TensorType> inputs, const Problem& problem, bool indexed) {
  Plan plan = {.inputs = static_cast<int>(inputs.size()),
               .outputs = problem.outputs,
               .length = problem.length,
               .count = problem.length};
  // With nothing to read, the inputs' strides were never checked and must not be used.
  if (problem.outputs == 0 || problem.length == 0) {
    plan.kept = {{problem.outputs}};
    plan.kept[0].strides[kResultOperand] = 1;
    plan.reduced = {{problem.length}};
    return plan;
  }

  std::vector<Loop> loops = AxisLoops(inputs, problem, indexed);
  plan.primary = PrimaryInput(inputs, loops);
  for (size_t k = 0; k < inputs.size(); ++k) plan.origin[k] = inputs[k].layout.offset;
  for (size_t axis = 0; axis < loops.size(); ++axis) {
    Loop& loop = loops[axis];
    if (loop.extent == 1) continue;
    if (loop.strides[plan.primary] < 0 && loop.strides[kIndexOperand] == 0)
      Reverse(loop, plan.origin);
    (problem.reduced[axis] ? plan.reduced : plan.kept).push_back(loop);
  }
  plan.kept = Canonical(std::move(plan.kept), plan.primary);
  plan.reduced = Canonical(std::move(plan.reduced), plan.primary);
  return plan;
}

bool FitsInt32(const Plan& plan) {
  if (std::max(plan.outputs, plan.length) >= int64_t{1} << 30) return false;
  for (int k = 0; k < kOperands; ++k) {
    int64_t reach = 0;
    for (const std::vector<Loop>* loops : {&plan.kept, &plan.reduced}) {
      for (const Loop& loop : *loops) reach += std::abs(loop.strides[k]) * loop.extent;
    }
    if (reach > std::numeric_limits<int32_t>::max()) return false;
  }
  return true;
}

void Advance(std::span<const Loop> loops, int64_t flat, Positions& positions) {
  for (size_t level = loops.size(); level-- > 0 && flat > 0;) {
    const Loop& loop = loops[level];
    for (int k = 0; k < kOperands; ++k) positions[k] += flat % loop.extent * loop.strides[k];
    flat /= loop.extent;
  }
}

}  // namespace warpfold
