#pragma once

#include <memory>

#include "server/device/device.h"

namespace warpfold {

// The device "cpu", on `threads` threads, or on as many as the process may use if that is 0.
absl::StatusOr<std::unique_ptr<Device>> OpenCpuDevice(int threads);

}  // namespace warpfold
