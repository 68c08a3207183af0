// Drives a device directly, one piece of work at a time, without an engine.
#pragma once

#include <span>
#include <vector>

#include "common/status.h"
#include "server/device/device.h"

namespace warpfold::test {

inline absl::Status CopyNow(Device& device, const Memory& from, const Memory& to) {
  const std::unique_ptr<Queue> queue = device.LeaseQueue();
  WF_RETURN_IF_ERROR(queue->Copy(from, to));
  return queue->Wait().status();
}

inline absl::Status UploadTo(Device& device, std::span<const std::byte> host, Address to) {
  return CopyNow(device, Memory::OnHost(host.data(), std::ssize(host)), {to, std::ssize(host)});
}

inline absl::Status DownloadFrom(Device& device, Address from, std::span<std::byte> host) {
  return CopyNow(device, {from, std::ssize(host)}, Memory::OnHost(host.data(), std::ssize(host)));
}

// The addresses are on the device. Gives the kernel's seconds.
inline absl::StatusOr<double> RunKernel(Device& device, const Kernel& kernel, const Task& task,
                                        std::span<const Address> inputs,
                                        std::span<const Address> outputs) {
  const auto memory_at = [](std::span<const Address> addresses) {
    std::vector<Memory> memory;
    for (const Address address : addresses) memory.push_back({address});
    return memory;
  };
  const std::unique_ptr<Queue> queue = device.LeaseQueue();
  WF_RETURN_IF_ERROR(queue->Launch(kernel, task, memory_at(inputs), memory_at(outputs), {}));
  WF_ASSIGN_OR_RETURN(const std::vector<double> seconds, queue->Wait());
  return seconds.front();
}

}  // namespace warpfold::test
