// A device that interprets its folds, so that TSan sees every access that a kernel makes.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "server/device/device.h"

namespace warpfold::test {

// Relaxed, so that counting orders no threads and hides no race.
class Gauge {
 public:
  void Add(int64_t change) {
    const int64_t now = value_.fetch_add(change, kOrder) + change;
    int64_t peak = peak_.load(kOrder);
    while (peak < now && !peak_.compare_exchange_weak(peak, now, kOrder)) {
    }
  }

  int64_t value() const { return value_.load(kOrder); }
  int64_t peak() const { return peak_.load(kOrder); }

 private:
  static constexpr std::memory_order kOrder = std::memory_order_relaxed;
  std::atomic<int64_t> value_ = 0;
  std::atomic<int64_t> peak_ = 0;
};

struct DeviceState {
  Gauge bytes;    // In buffers.
  Gauge kernels;  // Loaded, and not yet destroyed.
  Gauge running;
  Gauge ruined;  // Once it is above 0, every kernel fails as after a fatal error.
};

inline constexpr int64_t kFakeStreams = 3;

// A task with this many elements for each output runs until it is stopped.
inline constexpr int64_t kEndless = int64_t{1} << 30;

// It takes real types only, and folds that use neither `i` nor `n`. Running a kernel that was
// loaded for another fold is INTERNAL. `state` must outlive it.
std::unique_ptr<Device> MakeFakeDevice(DeviceState& state, bool reads_host_memory);

}  // namespace warpfold::test
