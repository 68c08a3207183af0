// What the engine needs from a back end.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/reply.h"
#include "common/spec.h"
#include "server/fold/fold.h"
#include "server/metrics/metrics.h"
#include "server/plan/plan.h"

namespace warpfold {

// One fold over one set of loops: all that a kernel is chosen, compiled and launched from.
struct Task {
  fold::Fold fold;
  Plan plan;
  Tuning tuning;
};

// How a back end would run a task.
struct Outline {
  std::string strategy;
  int64_t blocks = 0;
  int64_t threads_per_block = 0;
  int64_t blocks_per_output = 0;
  std::string key;  // Equal for two tasks just when one kernel serves both.

  // A name for the kernel that is the same in every process.
  std::string KernelName() const;
};

// The arguments that a fold needs on any device: its inputs, outputs and params, in that order.
std::vector<Explanation::Argument> FoldArguments(const fold::Fold& fold);

// Generates code for one architecture. It needs no device, and is safe to share between threads.
class Compiler {
 public:
  virtual ~Compiler() = default;

  virtual std::string arch() const = 0;

  // Quick, and a pure function of the task and the target.
  virtual Outline Describe(const Task& task) const = 0;
  virtual std::vector<Explanation::Argument> Arguments(const Task& task) const = 0;

  // May take as long as a compilation.
  virtual absl::StatusOr<std::string> List(const Task& task, Listing listing) const = 0;
};

// Code that is loaded on one device. It must not outlive the device.
class Kernel {
 public:
  virtual ~Kernel() = default;
};

// A place in a device's memory.
using Address = uint64_t;

// One request's hold on a stream of a device. Its steps run in order, and may still be running when
// a call returns. Destruction waits for them, then frees the buffers. Use it from one thread.
class Lease {
 public:
  virtual ~Lease() = default;

  // `host` must stay valid and unchanged until the lease ends: a device may read it in place.
  virtual absl::StatusOr<Address> Upload(std::span<const std::byte> host) = 0;
  virtual absl::StatusOr<Address> Allocate(size_t bytes) = 0;

  // `kernel` is this device's, for a task with the same key, and must outlive the lease. There is
  // an address from Upload or Allocate for each of the fold's inputs and outputs.
  virtual absl::Status Run(const Kernel& kernel, const Task& task, std::span<const Address> inputs,
                           std::span<const Address> outputs, std::stop_token stop) = 0;

  // Returns when `host` is filled.
  virtual absl::Status Download(Address source, std::span<std::byte> host) = 0;

  // Waits for every step, and gives the time spent on uploads, the kernel and downloads.
  virtual absl::StatusOr<StageTimes> Finish() = 0;
};

// Safe to share between threads.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual const Compiler& compiler() const = 0;
  virtual DeviceUsage usage() const = 0;

  // Compiles and loads. Slow.
  virtual absl::StatusOr<std::shared_ptr<const Kernel>> Load(const Task& task) = 0;

  // Waits for one of the usage().streams streams to be free.
  virtual absl::StatusOr<std::unique_ptr<Lease>> Acquire() = 0;
};

class Stopwatch {
 public:
  // Seconds since construction or the last lap.
  double Lap() {
    const auto start = std::exchange(start_, std::chrono::steady_clock::now());
    return std::chrono::duration<double>(start_ - start).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace warpfold
