// Reading tensors from a file of any supported format.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/files/stored_tensor.h"

namespace warpfold::cli {

struct TensorLocation {
  std::string path;
  std::optional<std::string> key;
};

// Splits "PATH" or "PATH:KEY". Both parts may contain colons, so the longest path that exists
// wins. Returns nothing if none does.
std::optional<TensorLocation> LocateTensor(std::string_view argument);

// The contents decide the format, not the file's name. The one tensor of an .npy file is "array".
absl::StatusOr<std::vector<StoredTensor>> ListTensors(const SharedBytes& file);

// The tensor named `key`, or the only one.
absl::StatusOr<Array> ReadTensor(const SharedBytes& file, const std::optional<std::string>& key);

}  // namespace warpfold::cli
