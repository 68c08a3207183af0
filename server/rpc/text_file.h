// The files that flags name.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace warpfold {

// The file's UTF-8, less any byte order mark. An error does not repeat the path.
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

}  // namespace warpfold
