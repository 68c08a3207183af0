// What the engine needs from a back end.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/reply.h"
#include "common/spec.h"
#include "server/fold/catalogue/table.h"
#include "server/fold/fold.h"
#include "server/metrics/metrics.h"
#include "server/plan/plan.h"

namespace warpfold {

// A cut of the plan's one reduced loop into runs, each with an output of its own. The arrays that
// describe it follow the fold's inputs.
struct Runs {
  enum Kind {
    kSegments,  // i64 offsets: run k is the positions from offsets[k] up to offsets[k + 1].
    kSorted,    // The same, but those are places in a second i64 array, which has the positions.

    // The run of each position, as an `id_type`. Only for a device that reads host memory, a plan
    // with one output, no table, and a fold that is not fragile.
    kScattered,
  };

  // Unless the task has a table, no run of the first two kinds is longer, so one small team can
  // take any.
  static constexpr int64_t kLongest = 4096;

  Kind kind = kSegments;
  int64_t count = 0;
  int64_t covered = 0;  // The positions in all runs together.
  int64_t longest = 0;  // No run has more positions.
  int64_t result_stride = 0;
  DType id_type = DType::kI64;
};

// One fold over one set of loops: all that a kernel is chosen, compiled and launched from.
struct Task {
  fold::Fold fold;
  Plan plan;
  Tuning tuning;

  // If it is set, the elements are added to a table for each output, which must hold a state. The
  // outputs are then the keys and the tags of a selection, or the counts and the f64 edges of a
  // histogram. Positions in the results count in whole tables.
  std::optional<fold::Table> table;

  std::optional<Runs> runs;

  // Whether one core is done with it in about the time that it takes to wake another.
  bool brief() const {
    const int64_t each = table || runs ? (table ? table->width : 1) * (runs ? runs->count : 1) : 0;
    const int64_t elements = plan.outputs * (std::max<int64_t>(plan.length, 1) + each);
    return elements <= 1 << 15 && elements * fold.size() <= 1 << 20;
  }

  // Scalar operations that no kernel for it can do without, roughly and on the low side.
  double operations() const;
};

// What a task asks of a device.
struct Cost {
  double least_seconds =
      0;  // At the peak rate, so a task that can be done in time never seems not to.
  int64_t scratch_bytes = 0;  // Taken while it runs, out of usable_bytes().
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

// Device memory, aligned for any load, whose first contents are arbitrary. It must not outlive the
// device, or be destroyed while a call uses it.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual Address address() const = 0;
};

// Safe to share between threads. Each copy and each kernel takes one of the usage().streams streams
// if it needs one, and has ended when its call returns, so those of different threads overlap.
// The caller keeps their number within the streams', or else a call may wait and not notice a stop.
// Running out of memory is RESOURCE_EXHAUSTED, and harms no other call. UNAVAILABLE means that the
// device is ruined.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual const Compiler& compiler() const = 0;
  virtual DeviceUsage usage() const = 0;

  // How much of the memory that was free at the start can go to buffers.
  virtual int64_t usable_bytes() const = 0;

  // Whether any host pointer, however aligned, is an Address for kernels too. Such a device runs a
  // brief task on the caller's thread, without waiting for a stream.
  virtual bool reads_host_memory() const = 0;

  // Quick. The task has at least one output.
  virtual Cost Estimate(const Task& task) const = 0;

  // Compiles and loads. Slow.
  virtual absl::StatusOr<std::shared_ptr<const Kernel>> Load(const Task& task) = 0;

  virtual absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) = 0;
  virtual absl::Status Upload(std::span<const std::byte> host, Address to) = 0;
  virtual absl::Status Download(Address from, std::span<std::byte> host) = 0;
  virtual absl::Status Copy(Address from, Address to, int64_t bytes) = 0;

  // `kernel` is this device's, for a task with the same key. There is an address, a multiple of 16,
  // for each of the fold's inputs and outputs. When no axis is reduced, an output
  // may be the very elements of an input. Gives the time spent in the queue and in the kernel. A
  // stop ends even a long task soon, and leaves its outputs undefined.
  virtual absl::StatusOr<StageTimes> Run(const Kernel& kernel, const Task& task,
                                         std::span<const Address> inputs,
                                         std::span<const Address> outputs,
                                         std::stop_token stop) = 0;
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
