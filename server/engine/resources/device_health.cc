#include "server/engine/resources/device_health.h"

#include "common/reason.h"

namespace warpfold {

absl::Status DeviceHealth::Check(const std::string& device, absl::Status status) {
  if (absl::IsUnavailable(status)) {
    std::call_once(first_error_, [&] {
      cause_ = Failure(Reason::kDeviceFailed, device,
                       " has failed, and the server must restart: ", status.message());
      failed_.request_stop();
      if (on_fatal_) on_fatal_(cause_);
    });
  }
  if (status.ok() || !failed_.stop_requested()) return status;
  return cause_;
}

}  // namespace warpfold
