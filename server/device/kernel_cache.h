// The compiled kernels of all devices.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/functional/function_ref.h"
#include "server/base/lru_cache.h"
#include "server/device/compile_queue.h"
#include "server/device/device.h"
#include "server/metrics/metrics.h"

namespace warpfold {

// Keeps the most recently used kernels. A kernel that is evicted lives on while anyone holds it.
// Safe to share between threads.
class KernelCache {
 public:
  using Compile = std::function<absl::StatusOr<std::shared_ptr<const Kernel>>()>;

  struct Found {
    std::shared_ptr<const Kernel> kernel;
    std::optional<double> waited;  // Seconds, unless the kernel was in the cache.
  };

  // `compilers` must be closed before the cache is destroyed.
  // It holds at most `capacity` kernels, and fewer if they would take more than about `most_bytes`.
  KernelCache(int64_t capacity, CompileQueue& compilers, Metrics& metrics,
              int64_t most_bytes = INT64_MAX)
      : kernels_(capacity, most_bytes), compilers_(compilers), metrics_(metrics) {}

  // Null unless it is in the cache. Never waits.
  std::shared_ptr<const Kernel> Find(const std::string& key);

  // A hit is given at once, even after a stop. A miss is a job for the compilers, on the terms of
  // CompileQueue::Await, and only then is `make_compile` called. Failures are not kept.
  absl::StatusOr<Found> Get(const std::string& key, absl::FunctionRef<Compile()> make_compile,
                            const std::stop_token& stop);

 private:
  CompileQueue::Product Fill(const std::string& key, const Compile& compile);

  LruCache<std::shared_ptr<const Kernel>> kernels_;
  CompileQueue& compilers_;
  Metrics& metrics_;
};

}  // namespace warpfold
