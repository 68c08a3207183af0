// Lets a caller download a tensor at its own pace.
#pragma once

#include <memory>

#include "server/engine/resources/device_tensor.h"
#include "server/engine/streaming/chunk_source.h"

namespace warpfold {

// Reads `view`, which is on a device, in row-major order. No write may change it during this call,
// and later ones are not seen. A strided view takes far less memory than a dense copy of it would.
absl::StatusOr<TensorReader> ReadLater(std::shared_ptr<Dispatcher> dispatcher, DeviceTensor view);

}  // namespace warpfold
