// The primary context of one simulated device, and the objects that live in it.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <utility>

#include "tests/cuda_sim/driver/load_meter.h"
#include "tests/cuda_sim/driver/memory.h"
#include "tests/cuda_sim/driver/module.h"
#include "tests/cuda_sim/driver/result.h"
#include "tests/cuda_sim/driver/settings.h"

namespace warpfold::sim {

// A number that no earlier call returned.
uintptr_t NewHandle();

// Owns objects by handle. No handle is used twice, so a stale or foreign one is always noticed.
template <typename Handle, typename Object>
class Registry {
 public:
  Handle Add(std::shared_ptr<Object> object) {
    const auto handle = static_cast<Handle>(ToPointer(NewHandle()));
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  std::shared_ptr<Object> Find(Handle handle) const {
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : found->second;
  }

  bool Remove(Handle handle) { return objects_.erase(handle) != 0; }

  const std::map<Handle, std::shared_ptr<Object>>& all() const { return objects_; }

 private:
  std::map<Handle, std::shared_ptr<Object>> objects_;
};

Result UnknownHandle(const char* kind);

// Work runs as late as CUDA allows: only when the host waits for it.
struct Stream {
  std::deque<std::function<Result()>> pending;
};

struct Event {
  struct Recording {
    std::weak_ptr<Stream> stream;
    std::optional<std::chrono::steady_clock::time_point> reached;
    std::optional<std::chrono::steady_clock::time_point> first_polled;
    int late_polls = 0;
  };

  bool timed = true;
  bool blocking = false;  // Whether a thread that waits for it sleeps.
  std::shared_ptr<Recording> latest;
};

struct Function {
  std::weak_ptr<Module> module;
  const Kernel* kernel = nullptr;  // Lives as long as the module.
};

struct Context {
  Context(const Settings& settings, CUdevice device);

  // The null handle and CU_STREAM_LEGACY name the default stream.
  std::shared_ptr<Stream> FindStream(CUstream handle) const;

  // Each runs pending work until it is done or the context is ruined, and returns `fault`.
  Result RunUntil(Stream& stream, const std::function<bool()>& done);
  Result Drain(Stream& stream);
  Result DrainAll();

  bool IsPinned(const void* pointer, size_t size) const;

  // Takes or gives back device memory, for every thread that the chip can hold.
  Result ResizeStacks(size_t bytes);

  const CUdevice device;
  const uint32_t gpu;  // The device's number among all the host's.
  CUmemoryPool default_pool = static_cast<CUmemoryPool>(ToPointer(NewHandle()));
  const size_t resident_threads;
  size_t stack_bytes = kUsualStackBytes;  // For each thread.
  int references = 0;
  int64_t kernels_launched = 0;
  int64_t kernels_run = 0;
  // Once set, it is the answer to every call in this context.
  Result fault;
  std::mt19937 random;
  DeviceMemory memory;
  std::unique_ptr<LoadMeter> meter;  // Null unless loads are watched.
  std::map<const void*, std::vector<unsigned char>> pinned;
  std::shared_ptr<Stream> default_stream = std::make_shared<Stream>();
  Registry<CUstream, Stream> streams;
  Registry<CUevent, Event> events;
  Registry<CUmodule, Module> modules;
  Registry<CUfunction, Function> functions;
};

}  // namespace warpfold::sim
