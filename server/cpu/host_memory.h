// The CPU device's buffers.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "server/device/device.h"

namespace warpfold::cpu {

// What the host could give now without swapping, within this container's limit.
int64_t AvailableBytes();

// Safe to share between threads. It must outlive its buffers.
class HostMemory {
 public:
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes);

  int64_t in_use() const { return in_use_; }

 private:
  class HostBuffer;

  std::atomic<int64_t> in_use_ = 0;
};

}  // namespace warpfold::cpu
