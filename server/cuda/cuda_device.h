#pragma once

#include <memory>
#include <vector>

#include "server/device/device.h"

namespace warpfold {

struct CudaOptions {
  std::vector<int> ordinals;  // Empty means every GPU.
  int streams = 8;            // For each GPU.
};

// The devices "cuda:N". Gives at least one, or says why there is none.
absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenCudaDevices(
    const CudaOptions& options = {});

}  // namespace warpfold
