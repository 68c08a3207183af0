// Where a tensor's elements lie in its buffer, and the checks that keep them inside it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/dtype.h"

namespace warpfold {

inline constexpr int kMaxRank = 32;

// Leaves room to turn any count or position into bytes, and to add two of them, in an int64_t.
inline constexpr int64_t kMaxElements = int64_t{1} << 58;

using Shape = std::vector<int64_t>;

enum class Order { kRowMajor, kColumnMajor };

// Element (i, j, ...) lies at offset + i * strides[0] + j * strides[1] + ..., counted in elements.
struct Layout {
  Shape shape;
  std::vector<int64_t> strides;  // Empty means dense and row-major.
  int64_t offset = 0;

  bool operator==(const Layout&) const = default;
};

// The half-open range of buffer elements between a layout's lowest and highest address.
struct Footprint {
  int64_t begin = 0;
  int64_t end = 0;
};

// "(2, 3)".
std::string ShapeToString(std::span<const int64_t> shape);

// Refuses too high a rank, negative extents, and shapes whose nonzero extents multiply past what
// 64 bits can address.
absl::StatusOr<int64_t> ElementCount(const Shape& shape);

// `shape` must have passed ElementCount.
std::vector<int64_t> DenseStrides(const Shape& shape, Order order = Order::kRowMajor);

// The layout's strides, with the default spelled out. The shape must have passed ElementCount.
std::vector<int64_t> StridesOf(const Layout& layout);

// Checks all that can be checked without a buffer. An empty tensor has an empty footprint.
absl::StatusOr<Footprint> FootprintOf(const Layout& layout);

// Also checks that every element lies within `bytes`. A layout with neither strides nor an offset
// must fill the buffer exactly.
absl::StatusOr<Footprint> CheckBounds(DType type, const Layout& layout, size_t bytes);

// NumPy's broadcasting of two shapes.
absl::StatusOr<Shape> Broadcast(const Shape& a, const Shape& b);

}  // namespace warpfold
