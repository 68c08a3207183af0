#include "server/device/kernel_cache.h"

#include <iterator>
#include <utility>

#include "common/status.h"

namespace warpfold {
namespace {

// A key spells out its fold, so its length tells about how long the code is.
int64_t BytesOf(const std::string& key) { return (32 << 10) + 8 * std::ssize(key); }

}  // namespace

absl::StatusOr<KernelCache::Found> KernelCache::Get(const std::string& key,
                                                    absl::FunctionRef<Compile()> make_compile,
                                                    const std::stop_token& stop) {
  if (std::shared_ptr<const Kernel> kernel = Touch(key)) return Found{std::move(kernel)};
  Stopwatch stopwatch;
  const auto make_job = [&] {
    return std::bind_front(&KernelCache::Fill, this, key, make_compile());
  };
  WF_ASSIGN_OR_RETURN(const auto product, compilers_.Await(key, make_job, stop));
  return Found{std::static_pointer_cast<const Kernel>(product), stopwatch.Lap()};
}

std::shared_ptr<const Kernel> KernelCache::Touch(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  metrics_.RecordCache(CacheEvent::kHit);
  return found->second->kernel;
}

CompileQueue::Product KernelCache::Fill(const std::string& key, const Compile& compile) {
  // The job before may have ended between this caller's miss and its turn to queue.
  if (std::shared_ptr<const Kernel> kernel = Touch(key)) return kernel;
  metrics_.RecordCache(CacheEvent::kMiss);
  WF_ASSIGN_OR_RETURN(std::shared_ptr<const Kernel> kernel, compile());

  std::list<Entry> evicted;  // Unloading a kernel can be slow, so it happens outside the lock.
  const std::lock_guard lock(mutex_);
  entries_.push_front({key, kernel});
  by_key_.emplace(entries_.front().key, entries_.begin());
  bytes_ += BytesOf(key);
  while (std::ssize(entries_) > capacity_ || bytes_ > most_bytes_) {
    bytes_ -= BytesOf(entries_.back().key);
    by_key_.erase(entries_.back().key);
    evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
    metrics_.RecordCache(CacheEvent::kEviction);
  }
  metrics_.SetCachedKernels(std::ssize(entries_));
  return kernel;
}

}  // namespace warpfold
