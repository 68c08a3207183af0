// NumPy's .npz format: a zip archive of .npy files.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/files/stored_tensor.h"

namespace warpfold::cli {

// Reading an array verifies its checksum. A compressed one is inflated into a Spool; a stored one
// shares `file`'s storage.
absl::StatusOr<std::vector<StoredTensor>> ListNpz(const SharedBytes& file);

struct NpzEntry {
  std::string key;
  TensorView tensor;  // Dense.
};

// Writes an uncompressed archive, as np.savez does. The keys must differ.
absl::Status WriteNpz(const std::filesystem::path& path, std::span<const NpzEntry> entries);

}  // namespace warpfold::cli
