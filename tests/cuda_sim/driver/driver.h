// The state of the simulated driver, and the checks that its entry points (api_*.cc) share.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/cuda_sim/driver/context.h"
#include "tests/cuda_sim/driver/registration.h"
#include "tests/cuda_sim/driver/result.h"
#include "tests/cuda_sim/driver/settings.h"
#include "tests/cuda_sim/meters.h"
#include "tests/cuda_sim/uploads.h"

namespace warpfold::sim {

struct Pool {
  CUdevice device = 0;
};

struct Driver {
  bool HasDevice(CUdevice device) const;
  // The calling thread's context; null if it has none, or if that has been destroyed.
  Context* Current() const;

  static inline thread_local CUcontext current = nullptr;
  static inline thread_local std::vector<CUcontext> pushed_aside;  // By cuCtxPushCurrent.

  bool initialized = false;
  Settings settings;
  std::map<std::string, uint32_t> calls;  // How often each entry point has been called.
  Activity activity;
  std::map<CUdevice, CUcontext> primary;
  std::map<CUdevice, unsigned> context_flags;
  Registry<CUcontext, Context> contexts;
  Registry<CUmemoryPool, Pool> pools;
  Registrations registrations;
  Uploads uploads;
};

// cuInit. Reads the environment afresh unless a context is alive.
CUresult Initialize();

// Each of these runs the body of the entry point `call` under the driver's one lock, unless an
// error is injected in its place, and explains a failure on stderr.

// Requires cuInit.
CUresult WithDriver(const char* call, const std::function<Result(Driver&)>& body);
// Also requires a current context that no fault has ruined.
CUresult WithContext(const char* call, const std::function<Result(Context&)>& body);
// Also requires that the stream belongs to that context.
CUresult WithStream(const char* call, CUstream stream,
                    const std::function<Result(Context&, Stream&)>& body);

// For the bodies above, which hold the lock.
Driver& LockedDriver();

}  // namespace warpfold::sim
