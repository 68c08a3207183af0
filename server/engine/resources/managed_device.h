// A device, with all that lets calls share it: memory budgets, turns and cached kernels.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/base/periodic.h"
#include "server/device/device.h"
#include "server/device/kernel_cache.h"
#include "server/engine/options.h"
#include "server/engine/resources/budget.h"
#include "server/engine/resources/device_health.h"
#include "server/engine/resources/host_budgets.h"
#include "server/engine/resources/turn_queue.h"
#include "server/engine/resources/watchdog.h"

namespace warpfold {

// Resident tensors have a budget of their own, so that filling it leaves room to reduce them.
enum class Pool { kResident, kWorking };

// What a resident tensor of that size is charged: at least the smallest piece that a GPU hands out.
// Otherwise empty tensors would cost nothing.
inline int64_t ResidentCharge(int64_t bytes) { return std::max<int64_t>(bytes, 512); }

// What the engine keeps in the kernel cache. The name is a hash of a long key, so it is kept too.
struct CachedKernel : Kernel {
  CachedKernel(std::shared_ptr<const Kernel> loaded, std::string name)
      : loaded(std::move(loaded)), name(std::move(name)) {}

  int64_t stack_bytes() const override { return loaded->stack_bytes(); }

  std::shared_ptr<const Kernel> loaded;
  std::string name;
};

// Safe to share between threads. It must outlive its memory, and its kernels in the cache.
class ManagedDevice {
 public:
  ManagedDevice(std::unique_ptr<Device> device, HostBudgets& host, DeviceHealth& health,
                KernelCache& kernels, const EngineOptions& options, Metrics& metrics);

  const std::string& name() const { return device_->info().name; }
  const Compiler& compiler() const { return device_->compiler(); }
  DeviceInfo Describe() const;
  std::string uuid() const;  // As Device::uuid.

  // As Device::Import. The memory is the exporter's, and so is charged to no budget.
  absl::StatusOr<Memory> Import(const std::string& handle);

  // Never waits for room: a full budget is RESOURCE_EXHAUSTED.
  absl::StatusOr<Memory> Allocate(Pool pool, int64_t bytes);
  Budget& budget(Pool pool) { return pool == Pool::kResident ? resident_ : working_; }
  int64_t working_limit() const { return working_.limit(); }

  // As KernelCache's Find and Get. Each kernel is a CachedKernel.
  std::shared_ptr<const Kernel> FindKernel(const PlannedTask& task) const;
  absl::StatusOr<KernelCache::Found> GetKernel(const PlannedTask& task,
                                               const std::stop_token& stop) const;

  // Keeps the device's area for stacks at `bytes` or more, for as long as the result lives. The
  // area is charged to the working budget, once for all who hold it. It is given back a few seconds
  // after the last lets go, and not at once, because resizing it stops the whole device.
  absl::StatusOr<std::shared_ptr<const void>> HoldStacks(int64_t bytes);

  HostBudgets& host() const { return host_; }

  std::atomic<int64_t> requests = 0;  // Placed here and not yet answered.

 private:
  friend class Dispatcher;

  void ReleaseIdleStacks();

  const std::unique_ptr<Device> device_;
  HostBudgets& host_;
  DeviceHealth& health_;
  KernelCache& kernels_;
  const int64_t share_;
  Budget resident_;
  Budget working_;
  TurnQueue turns_;
  Watchdog watchdog_;
  std::shared_ptr<void> metrics_handle_;

  std::mutex stacks_mutex_;  // Guards the rest.
  Charge stacks_{working_};
  int64_t stack_holders_ = 0;
  bool stacks_held_lately_ = false;         // Since ReleaseIdleStacks last ran.
  std::optional<Periodic> stack_releaser_;  // Starts when it is first needed.
};

using ManagedDevices = std::list<ManagedDevice>;

absl::StatusOr<ManagedDevice*> FindDevice(ManagedDevices& devices, const std::string& name);

// The owner of all device memory in the engine: a buffer, and its charges against the budgets.
struct Allocation {
  ManagedDevice& device;
  Charge contents;
  Charge record;
  std::unique_ptr<Buffer> buffer;
  std::atomic<int> pins = 0;
  std::vector<Charge> quota;  // Against its namespace's, if it is resident.
};

// Both are null for memory on the host.
Allocation* AllocationOf(const Memory& memory);
ManagedDevice* DeviceOf(const Memory& memory);

// Whether it is on that device, and the device's kernels can read it where it lies.
inline bool IsInPlace(const Memory& memory, const ManagedDevice& device) {
  return DeviceOf(memory) == &device && !memory.needs_copy;
}

// Marks device memory as in use by a reader that writers must not wait for, such as a slow
// download. A writer that finds it pinned writes to a copy. It is so until the last copy of the
// result is gone.
Memory Pin(Memory memory);
bool IsPinned(const Memory& memory);

}  // namespace warpfold
