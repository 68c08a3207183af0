// The .safetensors format: a 64-bit length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/files/stored_tensor.h"

namespace warpfold::cli {

// The format has no magic number, so this looks for a length and then the start of a JSON object.
bool LooksLikeSafetensors(std::string_view file);

// In the order of their keys. The tensors share `file`'s storage. A file that is too short for any
// of them is refused.
absl::StatusOr<std::vector<StoredTensor>> ListSafetensors(const SharedBytes& file);

// The bytes that go before the elements in a file of one row-major tensor.
absl::StatusOr<std::string> SafetensorsHeader(const std::string& key, DType dtype,
                                              const Shape& shape);

}  // namespace warpfold::cli
