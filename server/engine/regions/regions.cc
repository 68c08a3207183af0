#include "server/engine/regions/regions.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/reason.h"
#include "common/status.h"
#include "common/text.h"
#include "server/engine/namespace.h"
#include "server/metrics/metrics.h"

namespace warpfold {
namespace {

constexpr std::chrono::seconds kLongestIdlePinning(60);

// After the server's prefix, this begins the name of a namespace, and a dot ends it.
constexpr const char* kNamespaceMark = "@";

absl::Status NotRegistered(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("no region ", Quoted(name), " is registered here"));
}

}  // namespace

Regions::Regions(const EngineOptions& options, HostBudgets& host, ManagedDevices& devices,
                 Metrics& metrics)
    : options_(options),
      budget_(host.records()),
      metrics_(metrics),
      on_gpus_(options, devices, metrics),
      pool_{host.registered(), host.records()} {
  if (options.allow_shared_memory) {
    reaper_.emplace(std::chrono::seconds(1), [this] {
      RemoveAbandoned();
      ReleaseIdlePages();
    });
  }
}

void Regions::DivideAmong(int64_t namespaces) {
  has_several_namespaces_ = namespaces > 1;
  slots_.DivideAmong(namespaces);
  on_gpus_.DivideAmong(namespaces);
}

std::string Regions::PrefixOf(const std::string& space) const {
  const std::string& prefix = options_.shared_memory_prefix;
  return space == kDefaultNamespace ? prefix : absl::StrCat(prefix, kNamespaceMark, space, ".");
}

// A namespace's name has no dot, so only the default prefix is the start of any other.
bool Regions::IsOpenTo(const std::string& space, const std::string& name) const {
  const std::string prefix = PrefixOf(space);
  const bool overlaps = space == kDefaultNamespace && has_several_namespaces_;
  return name.starts_with(prefix) && !(overlaps && name.starts_with(prefix + kNamespaceMark));
}

absl::StatusOr<std::string> Regions::Admit(const std::string& space,
                                           const std::string& name) const {
  if (!options_.allow_shared_memory) {
    return absl::PermissionDeniedError(
        "shared memory is off on this server (--allow-shared-memory)");
  }
  std::string bare = name.substr(name.starts_with('/') ? 1 : 0);
  if (bare.empty() || bare.size() > NAME_MAX || std::ranges::any_of(bare, absl::ascii_iscntrl)) {
    return Invalid("name is ", Quoted(name), "; it must have 1 to ", NAME_MAX,
                   " bytes, and no control characters");
  }
  if (!IsOpenTo(space, bare) || bare.find('/') != std::string::npos) {
    return absl::PermissionDeniedError(absl::StrCat(
        "the region's name is ", Quoted(name), "; it must start with ", Quoted(PrefixOf(space)),
        " (--shared-memory-prefix)",
        space == kDefaultNamespace && has_several_namespaces_ ? ", not go on with '@'," : "",
        " and hold no slash"));
  }
  return bare;
}

absl::StatusOr<std::shared_ptr<const Region>> Regions::Map(const std::string& space,
                                                           const std::string& name) {
  struct Counted {
    Shares::Holding slot;
    std::shared_ptr<const Region> region;
  };
  const auto counted = std::make_shared<Counted>(Counted{{slots_, space}});
  if (!counted->slot.Grow(1)) {
    return Failure(Reason::kOverloaded, "cannot map shared memory ", Quoted(name),
                   ": the limit is ", kMostRegions, " regions", slots_.Remark());
  }
  WF_ASSIGN_OR_RETURN(counted->region, Region::Map(name, budget_, &pool_));
  return std::shared_ptr<const Region>(counted, counted->region.get());
}

absl::StatusOr<int64_t> Regions::Register(const std::string& space, const std::string& name,
                                          bool owned) {
  WF_ASSIGN_OR_RETURN(const std::string bare, Admit(space, name));
  absl::StatusOr<std::shared_ptr<const Region>> region = Map(space, bare);
  if (absl::IsResourceExhausted(region.status())) {
    RemoveAbandoned();
    region = Map(space, bare);
  }
  WF_RETURN_IF_ERROR(region.status());
  if (owned && !(*region)->HasOwner()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "region ", Quoted(bare), " is marked as owned, but nobody holds an exclusive flock on it"));
  }
  const int64_t size = std::ssize((*region)->bytes());
  Entry entry = {*std::move(region), owned};  // The one that it replaces ends outside the lock.
  const std::lock_guard lock(mutex_);
  std::swap(regions_[bare], entry);
  metrics_.SetRegions(std::ssize(regions_));
  return size;
}

absl::Status Regions::Unregister(const std::string& space, const std::string& name) {
  WF_ASSIGN_OR_RETURN(const std::string bare, Admit(space, name));
  decltype(regions_)::node_type removed;  // Unmapped outside the lock, as that can be slow.
  const std::lock_guard lock(mutex_);
  removed = regions_.extract(bare);
  metrics_.SetRegions(std::ssize(regions_));
  return removed ? absl::OkStatus() : NotRegistered(bare);
}

absl::StatusOr<std::shared_ptr<const Region>> Regions::Find(const std::string& space,
                                                            const std::string& name) const {
  WF_ASSIGN_OR_RETURN(const std::string bare, Admit(space, name));
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(bare);
  if (found == regions_.end()) return NotRegistered(bare);
  return found->second.region;
}

std::vector<RegionInfo> Regions::List(const std::string& space) const {
  std::vector<RegionInfo> all;
  const std::lock_guard lock(mutex_);
  for (const auto& [name, entry] : regions_) {
    if (IsOpenTo(space, name))
      all.push_back({name, std::ssize(entry.region->bytes()), entry.owned});
  }
  return all;
}

void Regions::RemoveAbandoned() {
  std::vector<std::shared_ptr<const Region>> removed;  // Unmapped outside the lock.
  const std::lock_guard lock(mutex_);
  std::erase_if(regions_, [&](const auto& named) {
    const Entry& entry = named.second;
    if (!entry.owned || entry.region->HasOwner()) return false;
    entry.region->Unlink();
    removed.push_back(entry.region);
    return true;
  });
  metrics_.SetRegions(std::ssize(regions_));
}

void Regions::ReleaseIdlePages() {
  std::unique_lock lock(mutex_);
  const std::map<std::string, Entry> all = regions_;
  lock.unlock();  // Unpinning can wait for a GPU.
  const auto long_ago = RegisteredPages::Clock::now() - kLongestIdlePinning;
  for (const auto& [name, entry] : all)
    entry.region->registered_pages()->ReleaseUnreadSince(long_ago);
}

}  // namespace warpfold
