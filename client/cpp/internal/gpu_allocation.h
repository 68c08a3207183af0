// Exporting this process's GPU memory. This is the only part of the client that calls CUDA.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "client/cpp/internal/cuda_abi.h"

namespace warpfold::internal {

struct GpuAllocation {
  cuda::Uuid device = {};
  cuda::IpcHandle handle = {};
  int64_t byte_offset = 0;  // From the allocation's first address to the caller's pointer.

  // Blocks until the pending work that may write it is done. Any thread may call it.
  std::function<absl::Status()> synchronize;
};

// The allocation that holds `pointer`. That work is `stream`'s, or else all of its context's.
absl::StatusOr<GpuAllocation> ExportAllocation(const void* pointer, std::optional<void*> stream);

}  // namespace warpfold::internal
