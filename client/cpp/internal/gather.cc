#include "client/cpp/internal/gather.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <vector>

namespace warpfold::internal {
namespace {

struct Axis {
  int64_t extent = 1;
  int64_t stride = 0;
};

// The fewest axes that visit the same elements in the same order, innermost first.
std::vector<Axis> MergedAxes(const Layout& layout) {
  const std::vector<int64_t> strides = StridesOf(layout);
  std::vector<Axis> axes;
  for (size_t k = strides.size(); k-- > 0;) {
    if (layout.shape[k] == 1) continue;
    if (!axes.empty() && strides[k] == axes.back().extent * axes.back().stride) {
      axes.back().extent *= layout.shape[k];
    } else {
      axes.push_back({layout.shape[k], strides[k]});
    }
  }
  return axes;
}

template <int64_t kSize>
void CopyBlock(const std::byte* from, Axis rows, Axis columns, std::byte* to) {
  // A transposed block goes in narrow bands, so that each cache line is used up while it is hot.
  const bool transposed = rows.extent > 1 && std::abs(rows.stride) < std::abs(columns.stride);
  const int64_t band = transposed && columns.stride != 1 ? 16 : columns.extent;
  for (int64_t left = 0; left < columns.extent; left += band) {
    const int64_t width = std::min(band, columns.extent - left);
    for (int64_t row = 0; row < rows.extent; ++row) {
      const std::byte* source = from + (row * rows.stride + left * columns.stride) * kSize;
      std::byte* target = to + (row * columns.extent + left) * kSize;
      if (columns.stride == 1) {
        std::memcpy(target, source, width * kSize);
        continue;
      }
      for (int64_t k = 0; k < width; ++k) {
        std::memcpy(target + k * kSize, source + k * columns.stride * kSize, kSize);
      }
    }
  }
}

}  // namespace

bool IsDense(const Layout& layout) {
  if (std::ranges::count(layout.shape, 0) > 0) return true;
  const std::vector<Axis> axes = MergedAxes(layout);
  return axes.empty() || (axes.size() == 1 && axes[0].stride == 1);
}

void Gather(const TensorView& view, int64_t first, std::span<std::byte> into) {
  if (into.empty()) return;
  constexpr std::array kCopies = {CopyBlock<1>, CopyBlock<2>, CopyBlock<4>, CopyBlock<8>,
                                  CopyBlock<16>};
  const int64_t size = SizeOf(view.dtype);
  const auto copy = kCopies[std::countr_zero(static_cast<uint64_t>(size))];
  std::vector<Axis> axes = MergedAxes(view.layout);
  if (axes.size() < 2) axes.resize(2);

  const int64_t end = first + std::ssize(into) / size;
  for (int64_t at = first; at < end;) {
    int64_t position = view.layout.offset;
    for (int64_t rest = at; const Axis& axis : axes) {
      position += rest % axis.extent * axis.stride;
      rest /= axis.extent;
    }
    // Either a part of one row, or as many whole rows as are evenly spaced.
    const int64_t width = std::min(axes[0].extent - at % axes[0].extent, end - at);
    const int64_t height =
        width < axes[0].extent
            ? 1
            : std::min(axes[1].extent - at / width % axes[1].extent, (end - at) / width);
    copy(&view.bytes[position * size], {height, axes[1].stride}, {width, axes[0].stride},
         &into[(at - first) * size]);
    at += height * width;
  }
}

}  // namespace warpfold::internal
