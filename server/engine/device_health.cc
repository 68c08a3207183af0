#include "server/engine/device_health.h"

#include "common/reason.h"
#include "common/status.h"

namespace warpfold {
namespace {

absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

}  // namespace

class DeviceHealth::WatchedDevice : public Device {
 public:
  WatchedDevice(DeviceHealth& health, std::unique_ptr<Device> device)
      : health_(health), device_(std::move(device)) {}

  const DeviceInfo& info() const override { return device_->info(); }
  const Compiler& compiler() const override { return device_->compiler(); }
  DeviceUsage usage() const override { return device_->usage(); }
  int64_t usable_bytes() const override { return device_->usable_bytes(); }
  bool reads_host_memory() const override { return device_->reads_host_memory(); }
  Cost Estimate(const Task& task) const override { return device_->Estimate(task); }

  absl::StatusOr<std::shared_ptr<const Kernel>> Load(const Task& task) override {
    return Call(&Device::Load, task);
  }
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return Call(&Device::Allocate, bytes);
  }
  absl::Status Upload(std::span<const std::byte> host, Address to) override {
    return Call(&Device::Upload, host, to);
  }
  absl::Status Download(Address from, std::span<std::byte> host) override {
    return Call(&Device::Download, from, host);
  }
  absl::Status Copy(Address from, Address to, int64_t bytes) override {
    return Call(&Device::Copy, from, to, bytes);
  }
  absl::StatusOr<StageTimes> Run(const Kernel& kernel, const Task& task,
                                 std::span<const Address> inputs, std::span<const Address> outputs,
                                 std::stop_token stop) override {
    return Call(&Device::Run, kernel, task, inputs, outputs, std::move(stop));
  }

 private:
  template <typename Outcome, typename... Parameters, typename... Arguments>
  Outcome Call(Outcome (Device::*method)(Parameters...), Arguments&&... arguments) {
    WF_RETURN_IF_ERROR(health_.status());
    Outcome outcome = (*device_.*method)(std::forward<Arguments>(arguments)...);
    if (outcome.ok()) return outcome;
    if (absl::IsUnavailable(StatusOf(outcome))) health_.Ruin(info().name, StatusOf(outcome));
    WF_RETURN_IF_ERROR(health_.status());
    return outcome;
  }

  DeviceHealth& health_;
  const std::unique_ptr<Device> device_;
};

std::unique_ptr<Device> DeviceHealth::Watch(std::unique_ptr<Device> device) {
  return std::make_unique<WatchedDevice>(*this, std::move(device));
}

void DeviceHealth::Ruin(const std::string& device, const absl::Status& error) {
  std::call_once(first_error_, [&] {
    cause_ = Failure(Reason::kDeviceFailed, device,
                     " has failed, and the server must restart: ", error.message());
    ruined_.request_stop();
    if (on_fatal_) on_fatal_(cause_);
  });
}

}  // namespace warpfold
