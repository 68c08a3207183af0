// The memory that callers on this host have asked the server to map, by namespace and name.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/reply.h"
#include "server/base/periodic.h"
#include "server/base/shares.h"
#include "server/engine/options.h"
#include "server/engine/regions/gpu_regions.h"
#include "server/engine/regions/region.h"
#include "server/engine/resources/host_budgets.h"

namespace warpfold {

class Metrics;

// `space` is the name of the caller's namespace. Safe to share between threads. A region lives on
// while anyone holds it.
class Regions {
 public:
  Regions(const EngineOptions& options, HostBudgets& host, ManagedDevices& devices,
          Metrics& metrics);

  // Keeps some regions of both kinds for each of that many namespaces.
  void DivideAmong(int64_t namespaces);

  // What the names of the namespace's shared memory start with. No name is open to two namespaces.
  std::string PrefixOf(const std::string& space) const;

  // An `owned` region is removed soon after it stops having an owner.
  absl::StatusOr<int64_t> Register(const std::string& space, const std::string& name, bool owned);
  absl::Status Unregister(const std::string& space, const std::string& name);
  absl::StatusOr<std::shared_ptr<const Region>> Find(const std::string& space,
                                                     const std::string& name) const;
  std::vector<RegionInfo> List(const std::string& space) const;

  GpuRegions& on_gpus() { return on_gpus_; }
  const GpuRegions& on_gpus() const { return on_gpus_; }

 private:
  struct Entry {
    std::shared_ptr<const Region> region;
    bool owned = false;
  };

  bool IsOpenTo(const std::string& space, const std::string& name) const;

  // The name without its slash, if the namespace may use it.
  absl::StatusOr<std::string> Admit(const std::string& space, const std::string& name) const;
  absl::StatusOr<std::shared_ptr<const Region>> Map(const std::string& space,
                                                    const std::string& name);
  void RemoveAbandoned();
  void ReleaseIdlePages();

  const EngineOptions& options_;
  Budget& budget_;
  Metrics& metrics_;
  GpuRegions on_gpus_;
  Shares slots_{kMostRegions};
  std::atomic<bool> has_several_namespaces_ = false;
  RegisteredPages::Pool pool_;
  mutable std::mutex mutex_;
  std::map<std::string, Entry> regions_;  // Guarded by mutex_.
  std::optional<Periodic> reaper_;        // Only if shared memory is allowed.
};

}  // namespace warpfold
