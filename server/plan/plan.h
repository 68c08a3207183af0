// Layouts and axes to canonical loops. Pure: it knows no device and touches no data.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/request.h"
#include "common/tensor.h"

namespace warpfold {

// The inputs are operands 0 to 2. The index `i` and the position in the results move through the
// loops just as they do, so they are operands too.
inline constexpr int kIndexOperand = kMaxInputs;
inline constexpr int kResultOperand = kMaxInputs + 1;
inline constexpr int kOperands = kMaxInputs + 2;

// One number for each operand, in elements.
using Positions = std::array<int64_t, kOperands>;

struct Loop {
  int64_t extent = 1;
  Positions strides = {};

  bool operator==(const Loop&) const = default;
};

// What a request asks for, before any loop is chosen.
struct Problem {
  Shape shape;                // Of the inputs, broadcast together.
  std::vector<bool> reduced;  // For each axis of `shape`.
  Layout result;
  int64_t outputs = 0;
  int64_t length = 0;  // Elements for each output.

  // The index `i` of the first element, and its step along each axis: 0 along those that are kept.
  int64_t first_index = 0;
  std::vector<int64_t> index_strides;
};

// With a `shard`, indices count from the start of the whole.
absl::StatusOr<Problem> MakeProblem(std::span<const TensorType> inputs, const ReduceSpec& spec,
                                    const std::optional<Shard>& shard = std::nullopt);

// One output, laid out as `result`, for each element.
Problem Elementwise(Layout result);

// The block of `whole` that has `shape` and starts at `origin`, with dense results of its own.
Problem BlockOf(const Problem& whole, std::span<const int64_t> origin, const Shape& shape);

// The part of `layout` that is broadcast to that block.
Layout BlockOf(const Layout& layout, std::span<const int64_t> origin, const Shape& shape);

// Of all the elements, as if they were dense.
int64_t BytesOf(const TensorType& type);

// Whether the elements lie side by side in row-major order, from the layout's offset on.
bool IsDense(const Layout& layout);

// As in einsum: "ij,j->i".
std::string Equation(std::span<const TensorType> inputs, const Problem& problem);

struct Plan {
  // Each list has at least one loop, and runs from the largest stride of `primary` to the smallest.
  // The index never falls along a loop.
  std::vector<Loop> kept;
  std::vector<Loop> reduced;
  Positions origin = {};
  int inputs = 0;
  int primary = 0;  // The input with the most bytes to read.
  int64_t outputs = 0;
  int64_t length = 0;
  int64_t count = 0;  // `n` for finishing: `length`, unless the elements are partial states.
};

// Drops extents of 1, makes the primary input run forwards, and orders and merges the axes. Without
// `indexed` the index is left at 0, which frees more axes to merge or turn round.
Plan MakePlan(std::span<const TensorType> inputs, const Problem& problem, bool indexed);

// Whether every position fits 32 signed bits, and every loop counter does with 2^30 to spare for
// stepping past its end.
bool FitsInt32(const Plan& plan);

// Adds to `positions` the steps that lead to iteration `flat` of a nest of loops.
void Advance(std::span<const Loop> loops, int64_t flat, Positions& positions);

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The largest power of two at or below `value`, once that is brought within the two bounds.
constexpr int64_t PowerOfTwoIn(int64_t value, int64_t lowest, int64_t highest) {
  return static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(std::clamp(value, lowest, highest))));
}

}  // namespace warpfold
