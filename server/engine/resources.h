// All that the calls of one engine share.
#pragma once

#include "server/device/compile_queue.h"
#include "server/device/kernel_cache.h"
#include "server/engine/device_health.h"
#include "server/engine/host.h"
#include "server/engine/options.h"
#include "server/engine/regions.h"
#include "server/engine/station.h"
#include "server/engine/store.h"
#include "server/engine/watchdog.h"
#include "server/fold/fused_reductions.h"

namespace warpfold {

// Kernels and tensors come after the stations, since they must go before their devices.
struct Resources {
  // A compilation may outlast the call that started it, and ends in the cache.
  ~Resources() { compilers.Close(); }

  const EngineOptions options;
  Metrics& metrics;
  Host host{HostFacts::Now(), options};
  DeviceHealth health{options.on_fatal};
  Watchdog watchdog;
  Stations stations;

  CompileQueue compilers{host.compiler_threads(), options.max_compiles, metrics};
  KernelCache kernels{options.kernel_cache_entries, compilers, metrics, host.kernel_bytes()};
  fold::FusionCache recipes;
  Store store{metrics};
  Regions regions{options, host.records()};
};

}  // namespace warpfold
