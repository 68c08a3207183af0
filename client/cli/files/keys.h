// Picking one tensor out of a file that holds several.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/files/stored_tensor.h"

namespace warpfold::cli {

std::vector<std::string> KeysOf(std::span<const StoredTensor> tensors);

// The position of `key` in `keys`. It may be absent when there is only one to choose from. An
// error lists the keys.
absl::StatusOr<size_t> FindKey(std::span<const std::string> keys,
                               const std::optional<std::string>& key);

}  // namespace warpfold::cli
