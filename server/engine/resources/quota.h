// The resident memory of one namespace: what it holds on each device, and one limit over them all.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "server/engine/resources/device_tensor.h"

namespace warpfold {

// Safe to share between threads. It must outlive its tensors.
class Quota {
 public:
  // It starts with no limit.
  Quota(const std::string& space, const ManagedDevices& devices);

  // As DeviceTensor::Allocate from the resident pool. Both the quota and the pool must have room.
  absl::StatusOr<DeviceTensor> Allocate(ManagedDevice& device, TensorType type,
                                        int64_t capacity = 0);

  std::optional<int64_t> limit() const;
  void SetLimit(std::optional<int64_t> bytes);

  int64_t used() const { return total_.used(); }
  int64_t used_on(const ManagedDevice& device) const { return by_device_.at(&device).used(); }

 private:
  Budget total_;
  std::map<const ManagedDevice*, Budget> by_device_;  // These only count.
};

}  // namespace warpfold
