// Copying a strided view into row-major order, a piece at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/tensor.h"

namespace warpfold::internal {

// Whether the elements follow each other in row-major order. `layout` must have passed FootprintOf.
bool IsDense(const Layout& layout);

// Fills `into` with whole elements, from the one at row-major position `first`. The view must have
// that many, and must have passed CheckBounds.
void Gather(const TensorView& view, int64_t first, std::span<std::byte> into);

}  // namespace warpfold::internal
