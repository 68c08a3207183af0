// NumPy's basic indexing, as arithmetic on strides and an offset.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/files/array.h"
#include "common/layout.h"

namespace warpfold::cli {

// The layout of a[view], where `view` is a list such as "::-1, 1:3" of integers, slices, None and
// at most one "...". `layout` must have passed FootprintOf.
absl::StatusOr<Layout> ApplyView(const Layout& layout, std::string_view view);

// As above. The result shares the storage, narrowed to the bytes that the view spans.
absl::StatusOr<Array> ApplyView(const Array& array, std::string_view view);

}  // namespace warpfold::cli
