// One call's copies and kernels, the limit on their time, and the account of where it went.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <utility>
#include <vector>

#include "server/engine/array.h"
#include "server/engine/resources.h"

namespace warpfold {

// A fold over arrays. Inputs that share an operand have one layout. So do the outputs, and it
// takes the place of the problem's.
struct Job {
  const fold::Fold& fold;
  std::span<const Array> inputs;
  std::span<const Array> outputs;
  Problem problem;
  Tuning tuning;
  std::optional<int64_t> count;  // `n`, if the elements are states.

  // As in Task.
  std::optional<fold::Table> table;
  std::optional<Runs> runs;
};

// A job that needs no more memory and no compiler.
struct Pass {
  Task task;
  Station* station = nullptr;
  std::shared_ptr<const Kernel> kernel;  // Null if there are no outputs.
  std::vector<Address> inputs;
  std::vector<Address> outputs;
  std::vector<std::shared_ptr<Block>> blocks;
  double least_seconds = 0;
  std::optional<Charge> scratch;
};

// After a stop it does only what takes microseconds: a brief task on the host whose kernel is
// cached. All else gives CANCELLED. For one thread at a time.
class Runner {
 public:
  Runner(Resources& resources, std::stop_token stop)
      : resources_(resources),
        stop_(std::move(stop)),
        seconds_left_(resources.options.max_compute_seconds) {}

  // Refuses work that cannot fit in what is left of the call's time on devices.
  absl::Status Admit(double least_seconds) const;

  // Waits for the kernel if it has to be compiled.
  absl::StatusOr<std::shared_ptr<const Kernel>> Fetch(Station& station, const Task& task);

  // The job runs where its outputs are. Inputs that are elsewhere are copied there.
  absl::StatusOr<Pass> Prepare(Job job);
  absl::Status Run(Job job);

  // Takes no notice of a stop or of the time, which would leave a write half done.
  absl::Status RunToTheEnd(const Pass& pass);

  // `to` = `from`, bit for bit, and `to` += `from`. They have one type; `from` is broadcast.
  absl::StatusOr<Pass> PrepareAssign(const Array& from, const Array& to);
  absl::StatusOr<Pass> PrepareAdd(const Array& from, const Array& to);

  // Reduces `inputs` over the axes of `how` into `result`, whose type is that of the reduction.
  absl::Status Apply(const Reduction& reduction, const std::vector<Array>& inputs,
                     const ReduceSpec& how, const Array& result);

  // Copies any array into a dense one of its type and shape, on any device.
  absl::Status Copy(const Array& from, const Array& to);

  // `array` itself if the station's kernels can read it, and otherwise a copy of its footprint.
  absl::StatusOr<Array> Bring(Station& station, const Array& array);

  // The free function, with its time counted.
  absl::Status Move(Place from, Place to, int64_t bytes);

  const std::stop_token& stop() const { return stop_; }

  // Names the call's first kernel, or its first for tables or runs, and adds up the times of all.
  Execution& execution() { return execution_; }

  // Hands that over, and starts on the account of a batch's next step.
  Execution TakeExecution() { return std::exchange(execution_, {.strategy = "none"}); }

 private:
  absl::Status Run(const Pass& pass);
  absl::StatusOr<StreamQueue::Turn> Queue(Station& station, double least_seconds,
                                          const std::stop_token& stop);
  absl::Status Launch(const Pass& pass, std::stop_token stop);

  Resources& resources_;
  const std::stop_token stop_;
  double seconds_left_;
  Execution execution_ = {.strategy = "none"};
  bool named_for_good_ = false;
};

}  // namespace warpfold
