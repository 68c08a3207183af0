// From the X, Y and Z arguments to tensors. Mistakes in the flags are marked with Usage.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/files/array.h"
#include "client/cli/flags.h"
#include "common/tensor.h"

namespace warpfold::cli {

// Each input is a literal or names a file. --dtype applies to the literals, and --view to x.
absl::StatusOr<std::vector<Array>> LoadInputs(const RequestFlags& flags);

// As above without the data, so an input may also be a bare type such as "f32[8192,8192]".
absl::StatusOr<std::vector<TensorType>> LoadInputTypes(const RequestFlags& flags);

}  // namespace warpfold::cli
