// One namespace's resident tensors: their names, versions and lifetimes, and who may touch them
// when.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "common/request.h"
#include "server/engine/resources/quota.h"

namespace warpfold {

class Persistence;

namespace disk {
struct TensorFiles;
}

// One version of a resident tensor.
struct ResidentTensor {
  using Clock = std::chrono::steady_clock;

  std::string name;
  DeviceTensor data;  // Dense, from the start of its memory.
  uint64_t version = 0;
  uint64_t id = 0;
  int64_t capacity_rows = 0;
  Clock::time_point expiry = Clock::time_point::max();
  std::shared_ptr<const RunningSpec> running_spec;  // Null unless it is a running state.
  bool persistent = false;
  std::shared_ptr<const disk::TensorFiles>
      files;            // What holds this version on disk, once it is saved.
  uint64_t server = 0;  // As in TensorInfo.

  // Without the running spec.
  TensorInfo Describe() const;

  // Absent means all of it.
  absl::StatusOr<DeviceTensor> View(const std::optional<Layout>& view) const;
};

absl::Status CheckTensorName(const std::string& name);

// What a call does with a name. Each includes those before it.
enum class Use {
  kRead,
  kReplace,  // Changes what the name means, but no element that a reader can see.
  kMutate,   // Changes elements in place.
};

// What the stores of all namespaces have in common.
struct StoreContext {
  ManagedDevices& devices;
  Metrics& metrics;
  const uint64_t server;  // As in TensorInfo.
  ResidentTensor::Clock::time_point started = ResidentTensor::Clock::now();
  Persistence* persistence = nullptr;  // Null without --state-dir.

  std::mutex mutex;     // Guards the count, and the metric that shows it.
  int64_t tensors = 0;  // In all of them.
};

// Safe to share between threads.
class Store {
 public:
  using Needs = std::map<std::string, Use>;
  class Claim;

  // `context` must outlive it.
  Store(std::string name, StoreContext& context);

  const std::string& name() const { return name_; }  // Of the namespace.
  const StoreContext& context() const { return context_; }
  Quota& quota() { return quota_; }

  // Waits until no earlier claim conflicts. All its names are granted at once and in order of
  // arrival, so claims neither deadlock nor starve. The caller must hold no other claim.
  absl::StatusOr<Claim> Acquire(Needs needs, const std::stop_token& stop);

  // Gives nothing where Acquire would wait. So the caller may hold other claims.
  std::optional<Claim> TryAcquire(const Needs& needs);

  // Gives each tensor a new version, and an id and a name if it has none.
  void Stamp(std::span<ResidentTensor> tensors);

  // Publishes the tensors all at once. For these two the caller must have claimed the names.
  void Publish(std::span<ResidentTensor> tensors);
  void Erase(const std::string& name);

  // Stops the thread that removes expired tensors, which calls the context's persistence.
  void StopReaping();

  absl::StatusOr<TensorInfo> Stat(const std::string& name) const;
  std::vector<TensorInfo> List(const std::string& prefix, const std::string& after,
                               size_t most) const;

 private:
  using Tensors = std::map<std::string, ResidentTensor>;

  // These need the mutex.
  bool Conflicts(const Needs& needs, std::list<Needs>::iterator end);
  Claim Grant(std::list<Needs>::iterator needs);
  const ResidentTensor* Live(const std::string& name) const;
  uint64_t NextVersion();
  Tensors::node_type Remove(const std::string& name);
  void UpdateCount();

  void Reap(const std::stop_token& stop);

  const std::string name_;
  StoreContext& context_;
  Quota quota_;

  mutable std::mutex mutex_;  // Guards all that follows.
  Tensors tensors_;
  int64_t counted_ = 0;  // Its part of the context's count.
  std::set<std::pair<ResidentTensor::Clock::time_point, std::string>> expiries_;
  std::list<Needs> claims_;  // Granted or waiting, in order of arrival.
  uint64_t last_version_ = 0;
  std::condition_variable_any released_;
  std::condition_variable_any expiry_added_;
  std::jthread reaper_;
};

// The right to use some names, and their tensors as they were when it was granted.
class Store::Claim {
 public:
  // A claim on no names.
  explicit Claim(Store& store) : store_(&store) {}

  Store& store() const { return *store_; }

  // Null if there is none.
  const ResidentTensor* Peek(const std::string& name) const;

  // NOT_FOUND if there is none, or if it does not have the id asked for.
  absl::StatusOr<const ResidentTensor*> Find(const ResidentView& reference) const;

  absl::Status CheckVersion(const std::string& name, std::optional<uint64_t> wanted) const;

  bool Mutates(const std::string& name) const { return needs_->at(name) == Use::kMutate; }

 private:
  friend class Store;

  Store* store_;
  Tensors seen_;
  std::shared_ptr<const Needs> needs_;  // Its place in the queue, which it leaves when this goes.
};

}  // namespace warpfold
