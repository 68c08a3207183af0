// All that the calls of one engine share.
#pragma once

#include <algorithm>
#include <thread>

#include "server/device/kernel_cache.h"
#include "server/device/worker_pool.h"
#include "server/engine/options.h"
#include "server/engine/recipe.h"
#include "server/engine/regions.h"
#include "server/engine/station.h"
#include "server/engine/store.h"

namespace warpfold {

// Kernels and tensors come after the stations, since they must go before their devices.
struct Resources {
  // A compilation may outlast the call that started it, and ends in the cache.
  ~Resources() { compilers.Close(); }

  const EngineOptions options;
  Metrics& metrics;
  Stations stations;

  // Several even on a small machine, so that one long compilation does not hold up the others.
  WorkerPool compilers{std::clamp(std::thread::hardware_concurrency() / 2, 4U, 16U)};
  KernelCache kernels{options.kernel_cache_entries, compilers, metrics};
  RecipeBook recipes;
  Store store{metrics};
  Regions regions{options};
};

}  // namespace warpfold
