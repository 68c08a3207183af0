// The compiled kernels of all devices.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "server/device/device.h"
#include "server/device/worker_pool.h"
#include "server/metrics/metrics.h"

namespace warpfold {

// Keeps the most recently used kernels. A kernel that is evicted lives on while anyone holds it.
// Safe to share between threads.
class KernelCache {
 public:
  using Outcome = absl::StatusOr<std::shared_ptr<const Kernel>>;
  using Callback = std::function<void(const Outcome& kernel, bool cached)>;

  // Compilations run on `compilers`, which must be drained before the cache is destroyed.
  KernelCache(int64_t capacity, WorkerPool& compilers, Metrics& metrics)
      : capacity_(capacity), compilers_(compilers), metrics_(metrics) {}

  // Null if the kernel is not in the cache.
  std::shared_ptr<const Kernel> Find(const std::string& key);

  // Never waits. On a hit `done` is called at once. Otherwise it is called when `compile` has run,
  // which it does once however many callers want the key meanwhile. Failures are not kept.
  void Get(const std::string& key, std::function<Outcome()> compile, Callback done);

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Kernel> kernel;
  };

  std::shared_ptr<const Kernel> Touch(const std::string& key);  // Needs the mutex.
  void Complete(const std::string& key, const Outcome& outcome);

  const int64_t capacity_;
  WorkerPool& compilers_;
  Metrics& metrics_;

  std::mutex mutex_;          // Guards all that follows.
  std::list<Entry> entries_;  // The most recently used first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key_;
  std::unordered_map<std::string, std::vector<Callback>> waiting_;
};

}  // namespace warpfold
