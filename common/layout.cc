#include "common/layout.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/status.h"

namespace warpfold {

std::string ShapeToString(std::span<const int64_t> shape) {
  return absl::StrCat("(", absl::StrJoin(shape, ", "), ")");
}

absl::StatusOr<int64_t> ElementCount(const Shape& shape) {
  if (shape.size() > kMaxRank) {
    return Invalid("shape has rank ", shape.size(), "; the highest is ", kMaxRank);
  }
  int64_t product = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) return Invalid("shape ", ShapeToString(shape), " has a negative extent");
    if (__builtin_mul_overflow(product, std::max<int64_t>(extent, 1), &product) ||
        product > kMaxElements) {
      return Invalid("shape ", ShapeToString(shape),
                     " overflows: its extents must multiply to at most 2^58");
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : product;
}

std::vector<int64_t> DenseStrides(const Shape& shape, Order order) {
  std::vector<int64_t> strides(shape.size());
  int64_t stride = 1;
  for (size_t k = 0; k < shape.size(); ++k) {
    const size_t axis = order == Order::kColumnMajor ? k : shape.size() - 1 - k;
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

std::vector<int64_t> StridesOf(const Layout& layout) {
  return layout.strides.empty() ? DenseStrides(layout.shape) : layout.strides;
}

absl::StatusOr<Footprint> FootprintOf(const Layout& layout) {
  WF_ASSIGN_OR_RETURN(const int64_t count, ElementCount(layout.shape));
  if (!layout.strides.empty() && layout.strides.size() != layout.shape.size()) {
    return Invalid("strides has ", layout.strides.size(), " entries but shape ",
                   ShapeToString(layout.shape), " has rank ", layout.shape.size(),
                   "; give one stride for each axis, or none");
  }
  if (layout.offset < 0) return Invalid("offset is ", layout.offset, "; it must not be negative");
  if (count == 0) return Footprint{};
  if (layout.strides.empty() && layout.offset <= kMaxElements - count) {
    return Footprint{layout.offset, layout.offset + count};
  }

  const std::vector<int64_t> strides = StridesOf(layout);
  int64_t lowest = layout.offset;
  int64_t highest = layout.offset;
  bool overflow = false;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    int64_t reach = 0;
    overflow |= __builtin_mul_overflow(layout.shape[axis] - 1, strides[axis], &reach);
    int64_t& bound = reach < 0 ? lowest : highest;
    overflow |= __builtin_add_overflow(bound, reach, &bound);
  }
  const auto describe = [&] {
    return absl::StrCat("shape ", ShapeToString(layout.shape), " with strides ",
                        ShapeToString(strides), " and offset ", layout.offset);
  };
  if (overflow || highest >= kMaxElements) {
    return Invalid(describe(), " overflows: every position must be under 2^58");
  }
  if (lowest < 0) {
    return Invalid(describe(), " reaches element ", lowest,
                   ", before the start of the data; negative strides need an offset");
  }
  return Footprint{lowest, highest + 1};
}

absl::StatusOr<Footprint> CheckBounds(DType type, const Layout& layout, size_t bytes) {
  WF_ASSIGN_OR_RETURN(const Footprint footprint, FootprintOf(layout));
  const auto needed = static_cast<size_t>(footprint.end * SizeOf(type));
  if (layout.strides.empty() && layout.offset == 0 && bytes != needed) {
    return Invalid("shape ", ShapeToString(layout.shape), " of ", Name(type), " needs ", needed,
                   " bytes but the data has ", bytes);
  }
  if (bytes < needed) {
    return Invalid("shape ", ShapeToString(layout.shape), " with strides ",
                   ShapeToString(StridesOf(layout)), " and offset ", layout.offset,
                   " reaches element ", footprint.end - 1, " but the data has only ",
                   bytes / SizeOf(type), " elements of ", Name(type));
  }
  return footprint;
}

absl::StatusOr<Shape> Broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t k = 1; k <= shorter.size(); ++k) {
    int64_t& extent = result[result.size() - k];
    const int64_t other = shorter[shorter.size() - k];
    if (extent == 1) {
      extent = other;
    } else if (other != 1 && other != extent) {
      return Invalid("shapes ", ShapeToString(a), " and ", ShapeToString(b),
                     " do not broadcast: counted from the end, extents must be equal or 1");
    }
  }
  return result;
}

}  // namespace warpfold
