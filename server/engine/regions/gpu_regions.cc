#include "server/engine/regions/gpu_regions.h"

#include <algorithm>
#include <random>

#include "absl/strings/escaping.h"
#include "common/reason.h"
#include "common/status.h"
#include "common/text.h"
#include "server/engine/planning/block_cut.h"

namespace warpfold {
namespace {

constexpr size_t kUuidBytes = 16;

std::string NewName() {
  constexpr int kRandomWords = 4;
  std::random_device entropy;
  std::string name = kGpuRegionPrefix;
  for (int k = 0; k < kRandomWords; ++k)
    absl::StrAppend(&name, absl::Hex(entropy(), absl::kZeroPad8));
  return name;
}

}  // namespace

struct GpuRegions::Mapping {
  Shares::Holding slot;
  std::function<void()> on_unmapped;
  Memory memory;
};

GpuRegions::GpuRegions(const EngineOptions& options, ManagedDevices& devices, Metrics& metrics)
    : options_(options), devices_(devices), metrics_(metrics) {
  if (options.allow_cuda_ipc) {
    unmapper_ = std::jthread([this](const std::stop_token& stop) { UnmapUnused(stop); });
  }
}

GpuRegions::~GpuRegions() = default;

absl::StatusOr<std::shared_ptr<const GpuRegion>> GpuRegions::Map(
    const std::string& space, const std::string& device_uuid, const std::string& handle,
    std::function<void()> on_unmapped) {
  if (!options_.allow_cuda_ipc) {
    return absl::PermissionDeniedError("CUDA IPC is off on this server (--allow-cuda-ipc)");
  }
  WF_ASSIGN_OR_RETURN(ManagedDevice * device, DeviceWith(device_uuid));
  auto mapping = std::make_unique<Mapping>(Mapping{{slots_, space}, std::move(on_unmapped)});
  if (!mapping->slot.Grow(1)) {
    return Failure(Reason::kOverloaded, "cannot map GPU memory: the limit is ", kMostGpuRegions,
                   " allocations at once", slots_.Remark());
  }
  const Key key = {space, NewName()};
  WF_ASSIGN_OR_RETURN(mapping->memory, device->Import(handle));

  auto region =
      std::make_unique<GpuRegion>(GpuRegion{key.second, mapping->memory.bytes, device->name()});
  Memory memory = KeepMapped(std::move(mapping));
  {
    const std::lock_guard lock(mutex_);
    named_.emplace(key, std::move(memory));
    metrics_.SetGpuRegions(++mapped_);
  }
  return std::shared_ptr<const GpuRegion>(region.release(), [this, key](const GpuRegion* ended) {
    delete ended;
    Remove(key);
  });
}

absl::StatusOr<Memory> GpuRegions::Find(const std::string& space, const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = named_.find({space, name});
  if (found != named_.end()) return found->second;
  return absl::NotFoundError(absl::StrCat(
      "no region ", Quoted(name), " is mapped here; one lasts as long as its MapGpuMemory call"));
}

absl::StatusOr<ManagedDevice*> GpuRegions::DeviceWith(const std::string& uuid) const {
  if (uuid.size() != kUuidBytes) {
    return Invalid("device_uuid has ", uuid.size(), " bytes; it must have ", kUuidBytes);
  }
  const auto found = std::ranges::find(devices_, uuid, &ManagedDevice::uuid);
  if (found != devices_.end()) return &*found;
  return absl::FailedPreconditionError(absl::StrCat("the memory is on the GPU whose UUID is ",
                                                    absl::BytesToHexString(uuid),
                                                    ", which this server does not use (--device)"));
}

// When the last copy of the result is destroyed, on any thread, the mapping goes to the unmapper.
Memory GpuRegions::KeepMapped(std::unique_ptr<Mapping> mapping) {
  const std::shared_ptr<Mapping> in_use(mapping.release(), [this](Mapping* unused) {
    const std::lock_guard lock(mutex_);
    unused_.emplace_back(unused);
    has_unused_.notify_one();
  });
  Memory memory = in_use->memory;
  memory.owner = std::shared_ptr<void>(in_use, memory.owner.get());
  return memory;
}

void GpuRegions::Remove(const Key& key) {
  decltype(named_)::node_type removed;  // Destroyed outside the lock, which that may take.
  const std::lock_guard lock(mutex_);
  removed = named_.extract(key);
}

void GpuRegions::UnmapUnused(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (has_unused_.wait(lock, stop, [this] { return !unused_.empty(); })) {
    std::vector<std::unique_ptr<Mapping>> ending = std::exchange(unused_, {});
    lock.unlock();
    for (std::unique_ptr<Mapping>& mapping : ending) Unmap(std::move(mapping));
    lock.lock();
  }
}

void GpuRegions::Unmap(std::unique_ptr<Mapping> mapping) {
  const std::function<void()> on_unmapped = std::move(mapping->on_unmapped);
  mapping.reset();
  {
    const std::lock_guard lock(mutex_);
    metrics_.SetGpuRegions(--mapped_);
  }
  on_unmapped();
}

}  // namespace warpfold
