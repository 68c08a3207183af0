// The CPU device's buffers.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>

#include "server/base/periodic.h"
#include "server/device/device.h"

namespace warpfold::cpu {

// Keeps some large buffers that were freed, since the system's first touch of a page costs more
// than the kernel that fills it. Those that nobody asks for again go back to the system. Safe to
// share between threads. It must outlive its buffers.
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

  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds kSpareLife{5};

  struct Spare {
    int64_t size() const { return memory.get_deleter().size; }

    Memory memory;
    Clock::time_point expiry;
  };

  Memory TakeSpare(int64_t size);
  void GiveBack(Memory memory);
  void FreeSurplus();

  const int64_t spare_limit_;
  std::atomic<int64_t> in_use_ = 0;

  std::mutex mutex_;         // Guards the next two.
  std::list<Spare> spares_;  // The most recently freed first.
  int64_t spare_bytes_ = 0;

  const Periodic sweeper_{kSpareLife / 5, [this] { FreeSurplus(); }};
};

}  // namespace warpfold::cpu
