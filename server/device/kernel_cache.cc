#include "server/device/kernel_cache.h"

#include <utility>

#include "common/status.h"
#include "server/base/stopwatch.h"

namespace warpfold {
namespace {

// A key spells out its fold, so its length tells about how long the code is.
int64_t CodeBytes(const std::string& key) { return (32 << 10) + 8 * std::ssize(key); }

}  // namespace

absl::StatusOr<KernelCache::Found> KernelCache::Get(const std::string& key,
                                                    absl::FunctionRef<Compile()> make_compile,
                                                    const std::stop_token& stop) {
  if (std::shared_ptr<const Kernel> kernel = Find(key)) return Found{std::move(kernel)};
  Stopwatch stopwatch;
  const auto make_job = [&] {
    return std::bind_front(&KernelCache::Fill, this, key, make_compile());
  };
  WF_ASSIGN_OR_RETURN(const auto product, compilers_.Await(key, make_job, stop));
  return Found{std::static_pointer_cast<const Kernel>(product), stopwatch.Lap()};
}

std::shared_ptr<const Kernel> KernelCache::Find(const std::string& key) {
  std::shared_ptr<const Kernel> kernel = kernels_.Find(key).value_or(nullptr);
  if (kernel != nullptr) metrics_.RecordCache(CacheEvent::kHit);
  return kernel;
}

CompileQueue::Product KernelCache::Fill(const std::string& key, const Compile& compile) {
  // The job before may have ended between this caller's miss and its turn to queue.
  if (std::shared_ptr<const Kernel> kernel = Find(key)) return kernel;
  metrics_.RecordCache(CacheEvent::kMiss);
  WF_ASSIGN_OR_RETURN(std::shared_ptr<const Kernel> kernel, compile());
  for (int64_t evicted = kernels_.Insert(key, kernel, CodeBytes(key)); evicted > 0; --evicted) {
    metrics_.RecordCache(CacheEvent::kEviction);
  }
  metrics_.SetCachedKernels(kernels_.size());
  return kernel;
}

}  // namespace warpfold
