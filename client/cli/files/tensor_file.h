// Reading a tensor from a file of any supported format.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/files/array.h"

namespace warpfold::cli {

struct TensorLocation {
  std::string path;
  std::optional<std::string> key;
};

// Splits "PATH" or "PATH:KEY". Both parts may contain colons, so the longest path that exists
// wins. Returns nothing if none does.
std::optional<TensorLocation> LocateTensor(std::string_view argument);

// The contents decide the format, not the file's name.
absl::StatusOr<Array> ReadTensor(const SharedBytes& file, const std::optional<std::string>& key);

// As above. An error names the file.
absl::StatusOr<Array> ReadTensorFile(const TensorLocation& location);

}  // namespace warpfold::cli
