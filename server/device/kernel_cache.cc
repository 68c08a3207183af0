#include "server/device/kernel_cache.h"

#include <iterator>
#include <utility>

namespace warpfold {

std::shared_ptr<const Kernel> KernelCache::Touch(const std::string& key) {
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  metrics_.RecordCache(CacheEvent::kHit);
  return found->second->kernel;
}

std::shared_ptr<const Kernel> KernelCache::Find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  return Touch(key);
}

void KernelCache::Get(const std::string& key, std::function<Outcome()> compile, Callback done) {
  std::unique_lock lock(mutex_);
  if (const std::shared_ptr<const Kernel> kernel = Touch(key)) {
    lock.unlock();
    done(kernel, true);
    return;
  }
  std::vector<Callback>& waiters = waiting_[key];
  waiters.push_back(std::move(done));
  if (waiters.size() > 1) return;
  lock.unlock();
  metrics_.RecordCache(CacheEvent::kMiss);
  compilers_.Post([this, key, compile = std::move(compile)] { Complete(key, compile()); });
}

void KernelCache::Complete(const std::string& key, const Outcome& outcome) {
  std::list<Entry> evicted;  // Unloading a kernel can be slow, so it happens outside the lock.
  std::vector<Callback> waiters;
  {
    const std::lock_guard lock(mutex_);
    waiters = std::move(waiting_.extract(key).mapped());
    if (outcome.ok()) {
      entries_.push_front({key, *outcome});
      by_key_.emplace(entries_.front().key, entries_.begin());
    }
    while (std::ssize(entries_) > capacity_) {
      by_key_.erase(entries_.back().key);
      evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
      metrics_.RecordCache(CacheEvent::kEviction);
    }
    metrics_.SetCachedKernels(std::ssize(entries_));
  }
  for (const Callback& done : waiters) done(outcome, false);
}

}  // namespace warpfold
