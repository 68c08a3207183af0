#include "server/plan/plan.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <limits>
#include <numeric>
#include <string_view>
#include <tuple>
#include <utility>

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

// The shape of the tensor that the inputs are a block of, or as much of it as indices depend on.
absl::StatusOr<Shape> WholeShape(const Problem& problem, const Shard& shard) {
  const size_t rank = problem.shape.size();
  const bool given = !shard.whole_shape.empty();
  if (shard.origin.size() != rank || (given && shard.whole_shape.size() != rank)) {
    return Invalid("origin and whole_shape need one entry for each axis of shape ",
                   ShapeToString(problem.shape));
  }
  WF_RETURN_IF_ERROR(Within("whole_shape", ElementCount(shard.whole_shape).status()));
  Shape whole = given ? shard.whole_shape : problem.shape;
  const auto first_reduced =
      static_cast<size_t>(std::ranges::find(problem.reduced, true) - problem.reduced.begin());
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t start = shard.origin[axis];
    const bool open_ended = !given && (axis == first_reduced || !problem.reduced[axis]);
    if (start < 0 || start > (open_ended ? kMaxElements : whole[axis] - problem.shape[axis])) {
      return Invalid("a block of shape ", ShapeToString(problem.shape), " at origin ",
                     ShapeToString(shard.origin),
                     given ? " leaves whole_shape " + ShapeToString(whole)
                           : " needs whole_shape, and must lie within it");
    }
    if (open_ended) whole[axis] += start;
  }
  WF_RETURN_IF_ERROR(ElementCount(whole).status());
  return whole;
}

std::vector<int64_t> IndexStrides(const Shape& whole, const std::vector<bool>& reduced) {
  std::vector<int64_t> strides(whole.size());
  int64_t stride = 1;
  for (size_t axis = whole.size(); axis-- > 0;) {
    if (reduced[axis]) strides[axis] = std::exchange(stride, stride * whole[axis]);
  }
  return strides;
}

// Fills in all that follows from `shape` and `reduced`.
void Measure(Problem& problem, bool keepdims) {
  problem.outputs = problem.length = 1;
  for (size_t axis = 0; axis < problem.shape.size(); ++axis) {
    const bool reduced = problem.reduced[axis];
    (reduced ? problem.length : problem.outputs) *= problem.shape[axis];
    if (!reduced || keepdims) problem.result.shape.push_back(reduced ? 1 : problem.shape[axis]);
  }
}

int64_t IndexAt(const Problem& problem, std::span<const int64_t> position) {
  return std::inner_product(position.begin(), position.end(), problem.index_strides.begin(),
                            problem.first_index);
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
  for (size_t axis = rank; axis-- > 0;) {
    Loop& loop = loops[axis];
    loop.extent = problem.shape[axis];
    if (problem.reduced[axis]) {
      if (indexed) loop.strides[kIndexOperand] = problem.index_strides[axis];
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

absl::StatusOr<Problem> MakeProblem(std::span<const TensorType> inputs, const ReduceSpec& spec,
                                    const std::optional<Shard>& shard) {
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

  Measure(problem, spec.keepdims);
  if (spec.order == Order::kColumnMajor) {
    problem.result.strides = DenseStrides(problem.result.shape, spec.order);
  }
  if (shard) {
    WF_ASSIGN_OR_RETURN(const Shape whole, Within("shard", WholeShape(problem, *shard)));
    problem.index_strides = IndexStrides(whole, problem.reduced);
    problem.first_index = IndexAt(problem, shard->origin);
  } else {
    problem.index_strides = IndexStrides(problem.shape, problem.reduced);
  }
  return problem;
}

Problem Elementwise(Layout result) {
  Problem problem = {.shape = result.shape, .reduced = std::vector<bool>(result.shape.size())};
  Measure(problem, /*keepdims=*/false);
  problem.result = std::move(result);
  return problem;
}

Problem BlockOf(const Problem& whole, std::span<const int64_t> origin, const Shape& shape) {
  Problem block = {.shape = shape,
                   .reduced = whole.reduced,
                   .first_index = IndexAt(whole, origin),
                   .index_strides = whole.index_strides};
  Measure(block, /*keepdims=*/false);
  return block;
}

Layout BlockOf(const Layout& layout, std::span<const int64_t> origin, const Shape& shape) {
  Layout block = {layout.shape, StridesOf(layout), layout.offset};
  const size_t missing = shape.size() - layout.shape.size();
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] == 1) continue;
    block.shape[axis] = shape[missing + axis];
    block.offset += origin[missing + axis] * block.strides[axis];
  }
  return block;
}

int64_t BytesOf(const TensorType& type) {
  const Shape& shape = type.layout.shape;
  return std::reduce(shape.begin(), shape.end(), int64_t{SizeOf(type.dtype)}, std::multiplies());
}

bool IsDense(const Layout& layout) {
  int64_t stride = 1;
  for (size_t axis = layout.strides.size(); axis-- > 0;) {
    if (layout.shape[axis] > 1 && layout.strides[axis] != stride) return false;
    stride *= layout.shape[axis];
  }
  return true;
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
  plan.origin[kIndexOperand] = indexed ? problem.first_index : 0;
  plan.origin[kResultOperand] = problem.result.offset;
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
