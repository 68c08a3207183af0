// Notices that a device has failed for good, and keeps all work off the devices from then on.
#pragma once

#include <functional>
#include <mutex>
#include <stop_token>
#include <string>
#include <utility>

#include "absl/status/status.h"

namespace warpfold {

// One failed device stops them all, because some errors damage the whole process and only a restart
// mends any. Safe to share between threads.
class DeviceHealth {
 public:
  // `on_fatal` may be empty.
  explicit DeviceHealth(std::function<void(const absl::Status&)> on_fatal)
      : on_fatal_(std::move(on_fatal)) {}

  // Every status from a device goes through this, which records a fatal one. Once there has been
  // one, it takes the place of any error.
  absl::Status Check(const std::string& device, absl::Status status);

  // OK, or the first fatal error.
  absl::Status status() const { return failed_.stop_requested() ? cause_ : absl::OkStatus(); }

  // Stops at that error.
  std::stop_token token() const { return failed_.get_token(); }

 private:
  const std::function<void(const absl::Status&)> on_fatal_;
  std::once_flag first_error_;
  absl::Status cause_;  // Written once, before the stop.
  std::stop_source failed_;
};

}  // namespace warpfold
