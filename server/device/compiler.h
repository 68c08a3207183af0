// What can be known of a device without using it: how it would run a task, at what cost, and with
// what code. Planning reads nothing else, so Explain works for hardware that the server lacks.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/reply.h"
#include "server/device/task.h"

namespace warpfold {

class Grouper;

// What a task asks of a device.
struct Cost {
  // Its time at the peak rate. Being a lower bound, it never refuses work that could end in time.
  double least_seconds = 0;
  int64_t scratch_bytes = 0;  // Device memory that it takes while it runs.

  // Whether the caller's thread does it in microseconds. It then needs no turn on the device.
  bool immediate = false;
};

// Which kernel would run a task, and how.
struct Outline {
  std::string strategy;
  int64_t blocks = 0;
  int64_t threads_per_block = 0;
  int64_t blocks_per_output = 0;
  std::string key;  // Equal for two tasks just when one kernel serves both.

  // A name for the kernel that is the same in every process.
  std::string KernelName() const;
};

struct PlannedTask {
  Task task;
  Outline outline;
  Cost cost;
};

// How a device reaches the host's memory.
struct HostAccess {
  // Kernels may be given host memory, with no copy step, if they read and write at most this many
  // bytes of it. An element that is read several times counts each time.
  int64_t in_place_bytes = 0;

  bool immediate_copies = false;    // Whether copies run on the caller's thread, and need no turn.
  bool host_reads_buffers = false;  // Whether the host can read the device's memory where it is.
};

// For one architecture. Safe to share between threads.
class Compiler {
 public:
  virtual ~Compiler() = default;

  virtual std::string arch() const = 0;
  virtual HostAccess host_access() const = 0;
  virtual const Grouper& grouper() const = 0;

  // These are quick, and pure functions of the task, which has at least one output.
  virtual Outline Describe(const Task& task) const = 0;
  virtual Cost Estimate(const Task& task) const = 0;
  virtual std::vector<Explanation::Argument> Arguments(const Task& task) const = 0;

  // Whether a task can be run with its companion, and is then quicker than the two apart.
  virtual bool SharesPass(const Task& /*task*/) const { return false; }

  // Whether a selection's task is slower than the same work as an ordinary fold (Part::as_fold).
  // Its companion, if it has one, would then take a pass of its own.
  virtual bool PrefersFold(const Task& /*selection*/) const { return false; }

  PlannedTask PlanTask(Task task) const;

  // The generated code. This may take as long as a compilation.
  virtual absl::StatusOr<std::string> List(const Task& task, Listing listing) const = 0;
};

// The arguments that a fold needs on any device: its inputs, outputs and params, in that order.
std::vector<Explanation::Argument> FoldArguments(const fold::Fold& fold);

}  // namespace warpfold
