// Notices that a device is ruined, and keeps all work off the devices from then on.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <utility>

#include "server/device/device.h"

namespace warpfold {

// One ruined device fails them all: some errors ruin the process, and only a restart mends any.
// Safe to share between threads.
class DeviceHealth {
 public:
  // `on_fatal` may be empty.
  explicit DeviceHealth(std::function<void(const absl::Status&)> on_fatal)
      : on_fatal_(std::move(on_fatal)) {}

  // The same device, but its fatal errors are reported here, and after one it takes no more calls.
  // It must not outlive this.
  std::unique_ptr<Device> Watch(std::unique_ptr<Device> device);

  // OK, or the first fatal error.
  absl::Status status() const { return ruined_.stop_requested() ? cause_ : absl::OkStatus(); }

  // Stops at that error.
  std::stop_token token() const { return ruined_.get_token(); }

 private:
  class WatchedDevice;

  void Ruin(const std::string& device, const absl::Status& error);

  const std::function<void(const absl::Status&)> on_fatal_;
  std::once_flag first_error_;
  absl::Status cause_;  // Written once, before the stop.
  std::stop_source ruined_;
};

}  // namespace warpfold
