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

struct DeviceGauges {
  Gauge bytes;    // In buffers.
  Gauge kernels;  // Loaded, and not yet destroyed.
};

// It takes real types only, and folds that use neither `i` nor `n`. Running a kernel that was
// loaded for another fold is INTERNAL. `gauges` must outlive it.
std::unique_ptr<Device> MakeFakeDevice(DeviceGauges& gauges);

}  // namespace warpfold::test
