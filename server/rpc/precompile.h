// The file that --precompile names.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/spec.h"

namespace warpfold {

// Reads ExplainRequest messages in protobuf's JSON: an array of them, or one after another. Each
// comes back asking to be compiled. An error names the entry, counting from 1.
absl::StatusOr<std::vector<ExplainSpec>> ReadPrecompileFile(const std::string& path);

}  // namespace warpfold
