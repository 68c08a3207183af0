// Memory of another process, mapped through CUDA IPC.
#pragma once

#include <string>

#include "server/cuda/runtime/context.h"

namespace warpfold::cuda {

// As Device::Import, with the driver's errors as ToStatus gives them. `context` must outlive the
// result. A handle may be open several times at once, since the driver counts its openings.
absl::StatusOr<ImportedBuffer> Import(const Context& context, const std::string& handle);

}  // namespace warpfold::cuda
