// A caller's fold, stored as JSON. docs/cli.md defines the format.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/spec.h"

namespace warpfold::cli {

// Checks the keys and their types; the expressions are for the server to check. Users keep these
// files, so whatever version 1 accepts must keep its meaning in every later release.
absl::StatusOr<FoldSpec> ReadFoldFile(const std::string& path);

}  // namespace warpfold::cli
