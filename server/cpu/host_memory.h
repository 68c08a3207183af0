// The CPU device's buffers.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>

#include "server/device/device.h"

namespace warpfold::cpu {

// Keeps some large buffers that were freed, since the system's first touch of a page costs more
// than the kernel that fills it. Safe to share between threads. It must outlive its buffers.
class HostMemory {
 public:
  explicit HostMemory(int64_t spare_limit) : spare_limit_(spare_limit) {}

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes);

  int64_t in_use() const { return in_use_; }

 private:
  class HostBuffer;

  struct Free {
    int64_t size;
    void operator()(void* start) const;
  };
  using Memory = std::unique_ptr<void, Free>;

  Memory TakeSpare(int64_t size);
  void GiveBack(Memory memory);

  const int64_t spare_limit_;
  std::atomic<int64_t> in_use_ = 0;

  std::mutex mutex_;          // Guards all that follows.
  std::list<Memory> spares_;  // The most recently freed first.
  int64_t spare_bytes_ = 0;
};

}  // namespace warpfold::cpu
