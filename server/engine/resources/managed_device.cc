#include "server/engine/resources/managed_device.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold {
namespace {

// The most host memory that it takes to keep track of a tensor: one with the longest name and
// shape, and a time to live.
constexpr int64_t kRecordBytes = 2048;

constexpr std::chrono::seconds kStackPause(1);

int64_t GivenOr(int64_t given, int64_t usual) { return given > 0 ? given : usual; }

// The part of a working budget that is kept for small calls, so that one namespace's large calls
// cannot fail another's small ones. A budget of under 256 MiB has none to spare.
int64_t WorkingReserve(int64_t budget) {
  constexpr int64_t kStep = 4 << 20;
  return std::min<int64_t>(budget / (64 * kStep), 16) * kStep;
}

int64_t DefaultShare(const UsableMemory& usable, const HostBudgets& host) {
  return usable.own_bytes + host.DeviceShare(usable.host_bytes);
}

// A kernel is loaded on one device, so the device is part of its key.
std::string KeyOf(const ManagedDevice& device, const PlannedTask& task) {
  return absl::StrCat(device.name(), " ", task.outline.key);
}

}  // namespace

ManagedDevice::ManagedDevice(std::unique_ptr<Device> device, HostBudgets& host,
                             DeviceHealth& health, KernelCache& kernels,
                             const EngineOptions& options, Metrics& metrics)
    : device_(std::move(device)),
      host_(host),
      health_(health),
      kernels_(kernels),
      share_(GivenOr(options.device_memory, DefaultShare(device_->usable_memory(), host))),
      resident_(GivenOr(options.resident_bytes, share_ / 4 * 3),
                {name(), "resident tensors", "--resident-bytes"}),
      working_(GivenOr(options.working_bytes, share_ / 4),
               {name(), "states, results and copies", "--working-bytes"},
               WorkingReserve(GivenOr(options.working_bytes, share_ / 4))),
      turns_(name(), device_->usage().streams, options.max_compute_seconds) {
  metrics_handle_ = metrics.WatchDevice(Describe(), [this] {
    DeviceUsage usage = device_->usage();
    usage.resident_bytes = resident_.used();
    usage.working_bytes = working_.used();
    usage.waiting = turns_.waiting();
    return usage;
  });
}

DeviceInfo ManagedDevice::Describe() const {
  DeviceInfo info = device_->info();
  info.resident_limit_bytes = resident_.limit();
  info.resident_bytes = resident_.used();
  info.working_limit_bytes = working_.limit();
  return info;
}

absl::StatusOr<Memory> ManagedDevice::Allocate(Pool pool, int64_t bytes) {
  const bool resident = pool == Pool::kResident;
  Charge contents(budget(pool));
  Charge record(host_.records());
  WF_RETURN_IF_ERROR(contents.Grow(resident ? ResidentCharge(bytes) : bytes));
  WF_RETURN_IF_ERROR(record.Grow(resident ? kRecordBytes : 0));
  WF_RETURN_IF_ERROR(health_.status());
  absl::StatusOr<std::unique_ptr<Buffer>> buffer = device_->Allocate(bytes);
  WF_RETURN_IF_ERROR(health_.Check(name(), buffer.status()));
  const Address address = (*buffer)->address();
  return Memory{address, bytes, false,
                std::make_shared<Allocation>(*this, std::move(contents), std::move(record),
                                             *std::move(buffer))};
}

std::string ManagedDevice::uuid() const { return device_->uuid(); }

absl::StatusOr<Memory> ManagedDevice::Import(const std::string& handle) {
  WF_RETURN_IF_ERROR(health_.status());
  absl::StatusOr<ImportedBuffer> imported = device_->Import(handle);
  WF_RETURN_IF_ERROR(health_.Check(name(), imported.status()));
  const Address address = imported->buffer->address();
  return Memory{address, imported->bytes, false,
                std::make_shared<Allocation>(*this, Charge(working_), Charge(host_.records()),
                                             std::move(imported->buffer))};
}

std::shared_ptr<const Kernel> ManagedDevice::FindKernel(const PlannedTask& task) const {
  return kernels_.Find(KeyOf(*this, task));
}

absl::StatusOr<KernelCache::Found> ManagedDevice::GetKernel(const PlannedTask& task,
                                                            const std::stop_token& stop) const {
  WF_RETURN_IF_ERROR(health_.status());
  const auto load =
      [this](const PlannedTask& copy) -> absl::StatusOr<std::shared_ptr<const Kernel>> {
    absl::StatusOr<std::shared_ptr<const Kernel>> loaded = device_->Load(copy.task);
    WF_RETURN_IF_ERROR(health_.Check(name(), loaded.status()));
    return std::make_shared<CachedKernel>(*std::move(loaded), copy.outline.KernelName());
  };
  return kernels_.Get(KeyOf(*this, task), [&] { return std::bind_front(load, task); }, stop);
}

absl::StatusOr<std::shared_ptr<const void>> ManagedDevice::HoldStacks(int64_t bytes) {
  const std::lock_guard lock(stacks_mutex_);
  if (const int64_t before = stacks_.bytes(); bytes > before) {
    WF_RETURN_IF_ERROR(Within("the stacks of a fold this large", stacks_.Grow(bytes - before)));
    if (absl::Status resized = health_.Check(name(), device_->ResizeStacks(bytes)); !resized.ok()) {
      stacks_.Set(before);
      return resized;
    }
  }
  if (!stack_releaser_) stack_releaser_.emplace(kStackPause, [this] { ReleaseIdleStacks(); });
  ++stack_holders_;
  return std::shared_ptr<const void>(this, [this](const void*) {
    const std::lock_guard guard(stacks_mutex_);
    --stack_holders_;
    stacks_held_lately_ = true;
  });
}

void ManagedDevice::ReleaseIdleStacks() {
  const std::lock_guard lock(stacks_mutex_);
  if (std::exchange(stacks_held_lately_, false) || stack_holders_ > 0 || stacks_.bytes() == 0)
    return;
  if (health_.Check(name(), device_->ResizeStacks(0)).ok()) stacks_.Set(0);
}

absl::StatusOr<ManagedDevice*> FindDevice(ManagedDevices& devices, const std::string& name) {
  const auto found = std::ranges::find(devices, name, &ManagedDevice::name);
  if (found != devices.end()) return &*found;
  const auto append_name = [](std::string* out, const ManagedDevice& s) { *out += s.name(); };
  return Invalid("device is ", Quoted(name), "; this server has ",
                 absl::StrJoin(devices, ", ", append_name));
}

Allocation* AllocationOf(const Memory& memory) {
  return memory.on_host ? nullptr : static_cast<Allocation*>(memory.owner.get());
}

ManagedDevice* DeviceOf(const Memory& memory) {
  return memory.on_host ? nullptr : &AllocationOf(memory)->device;
}

Memory Pin(Memory memory) {
  if (Allocation* const pinned = AllocationOf(memory)) {
    ++pinned->pins;
    memory.owner = std::shared_ptr<Allocation>(
        pinned, [kept_alive = memory.owner](Allocation* allocation) { --allocation->pins; });
  }
  return memory;
}

bool IsPinned(const Memory& memory) { return AllocationOf(memory)->pins > 0; }

}  // namespace warpfold
