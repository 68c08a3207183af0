// The queue of a device that works in host memory, on the caller's thread.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "common/status.h"
#include "server/base/stopwatch.h"
#include "server/device/device.h"

namespace warpfold {

// Each copy and each task has ended when its call returns.
class SynchronousQueue : public Queue {
 public:
  absl::Status Copy(const Memory& from, const Memory& to) override {
    std::ranges::copy(from.As(), to.As().begin());
    return absl::OkStatus();
  }

  absl::Status Launch(const Kernel& kernel, const Task& task, std::span<const Memory> inputs,
                      std::span<const Memory> outputs, const std::stop_token& stop) override {
    std::vector<Address> addresses(inputs.size() + outputs.size());
    const auto middle = std::ranges::transform(inputs, addresses.begin(), &Memory::address).out;
    std::ranges::transform(outputs, middle, &Memory::address);
    Stopwatch stopwatch;
    WF_RETURN_IF_ERROR(
        Run(kernel, task, {addresses.begin(), middle}, {middle, addresses.end()}, stop));
    seconds_.push_back(stopwatch.Lap());
    return absl::OkStatus();
  }

  bool busy() const override { return false; }
  absl::StatusOr<std::vector<double>> Wait() override { return std::exchange(seconds_, {}); }

 private:
  virtual absl::Status Run(const Kernel& kernel, const Task& task, std::span<const Address> inputs,
                           std::span<const Address> outputs, const std::stop_token& stop) = 0;

  std::vector<double> seconds_;
};

}  // namespace warpfold
