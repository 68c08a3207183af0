// The .safetensors format: a 64-bit length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/files/array.h"

namespace warpfold::cli {

// The format has no magic number, so this looks for a length and then the start of a JSON object.
bool LooksLikeSafetensors(std::string_view file);

// Reads the tensor named `key`, or the only one. It shares `file`'s storage. A file that is too
// short for any of its tensors is refused, but the others may be of types that are unknown here.
absl::StatusOr<Array> ReadSafetensors(const SharedBytes& file,
                                      const std::optional<std::string>& key);

// The bytes that go before the elements in a file of one row-major tensor.
absl::StatusOr<std::string> SafetensorsHeader(const std::string& key, DType dtype,
                                              const Shape& shape);

}  // namespace warpfold::cli
