// NumPy's .npy format.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/files/stored_tensor.h"

namespace warpfold::cli {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Reads versions 1 to 3. The array shares `file`'s storage, unless its bytes are big-endian and
// have to be swapped.
absl::StatusOr<Contents> ReadNpy(const SharedBytes& file);

// The bytes that go before a tensor's elements. The layout must be dense, in either order. Refuses
// the types that NumPy lacks.
absl::StatusOr<std::string> NpyHeader(DType dtype, const Layout& layout);

}  // namespace warpfold::cli
