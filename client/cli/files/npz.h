// NumPy's .npz format: a zip archive of .npy files.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/files/array.h"

namespace warpfold::cli {

// Reads the array named `key`, or the only one, and verifies its checksum. A compressed array is
// inflated into a Spool; a stored one shares `file`'s storage.
absl::StatusOr<Array> ReadNpz(const SharedBytes& file, const std::optional<std::string>& key);

struct NpzEntry {
  std::string key;
  TensorView tensor;  // Dense.
};

// Writes an uncompressed archive, as np.savez does. The keys must differ.
absl::Status WriteNpz(const std::filesystem::path& path, std::span<const NpzEntry> entries);

}  // namespace warpfold::cli
