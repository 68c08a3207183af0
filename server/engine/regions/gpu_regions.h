// Allocations of GPU memory that callers on this host have exported, and the server has mapped.
//
// An owner may free its memory only once the server has unmapped it. So a mapping ends in three
// steps: its name is removed; the calls that were reading it finish; and a thread of this class
// unmaps it, which can take as long as a kernel, and then tells the owner.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/base/shares.h"
#include "server/engine/options.h"
#include "server/engine/resources/managed_device.h"

namespace warpfold {

inline constexpr int kMostGpuRegions = 1024;

struct GpuRegion {
  std::string name;  // It cannot be guessed, and is never listed.
  int64_t bytes = 0;
  std::string device;
};

// `space` is the name of the caller's namespace. Safe to share between threads. It must outlive its
// regions and their memory.
class GpuRegions {
 public:
  GpuRegions(const EngineOptions& options, ManagedDevices& devices, Metrics& metrics);
  ~GpuRegions();

  void DivideAmong(int64_t namespaces) { slots_.DivideAmong(namespaces); }

  // As Engine::MapGpuMemory. After an error, `on_unmapped` is never called.
  absl::StatusOr<std::shared_ptr<const GpuRegion>> Map(const std::string& space,
                                                       const std::string& device_uuid,
                                                       const std::string& handle,
                                                       std::function<void()> on_unmapped);

  // The whole allocation, which stays mapped while anyone holds it.
  absl::StatusOr<Memory> Find(const std::string& space, const std::string& name) const;

 private:
  struct Mapping;
  using Key = std::pair<std::string, std::string>;  // The namespace and the name.

  absl::StatusOr<ManagedDevice*> DeviceWith(const std::string& uuid) const;
  Memory KeepMapped(std::unique_ptr<Mapping> mapping);
  void Remove(const Key& key);
  void UnmapUnused(const std::stop_token& stop);
  void Unmap(std::unique_ptr<Mapping> mapping);

  const EngineOptions& options_;
  ManagedDevices& devices_;
  Metrics& metrics_;
  Shares slots_{kMostGpuRegions};

  mutable std::mutex mutex_;  // Guards the next three.
  std::map<Key, Memory> named_;
  std::vector<std::unique_ptr<Mapping>> unused_;
  int64_t mapped_ = 0;

  std::condition_variable_any has_unused_;
  std::jthread unmapper_;  // Only if CUDA IPC is allowed.
};

}  // namespace warpfold
