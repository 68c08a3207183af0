#include "server/engine/runner.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "common/status.h"

namespace warpfold {
namespace {

// Where a compilation leaves its outcome for a caller who may have gone.
class Mailbox {
 public:
  void Put(const KernelCache::Outcome& outcome) {
    const std::lock_guard lock(mutex_);
    outcome_ = outcome;
    filled_.notify_one();
  }

  KernelCache::Outcome Take(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (filled_.wait(lock, stop, [this] { return outcome_.has_value(); })) return *outcome_;
    return absl::CancelledError("the call ended before it ran");
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any filled_;
  std::optional<KernelCache::Outcome> outcome_;
};

// The same bytes as unsigned integers, which no kernel rounds or normalises.
Array AsWords(Array array) {
  const int size = SizeOf(array.dtype);
  array.dtype = UnsignedOfSize(std::min(size, 8));
  if (size <= 8) return array;
  Layout& layout = array.layout;
  layout.strides = StridesOf(layout);
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    layout.strides[axis] = layout.shape[axis] > 1 ? 2 * layout.strides[axis] : 0;
  }
  layout.shape.push_back(2);
  layout.strides.push_back(1);
  layout.offset *= 2;
  return array;
}

}  // namespace

Runner Runner::Impatient(KernelCache& kernels, RecipeBook& recipes) {
  static const std::stop_token kStopped = [] {
    const std::stop_source source;
    source.request_stop();
    return source.get_token();
  }();
  Runner runner(kernels, recipes, kStopped);
  runner.impatient_ = true;
  return runner;
}

absl::StatusOr<std::shared_ptr<const Kernel>> Runner::Fetch(Station& station, const Task& task) {
  if (impatient_ && !task.brief()) return absl::CancelledError();
  Device& device = station.device();
  const Outline outline = device.compiler().Describe(task);
  if (execution_.kernel.empty()) {
    execution_.strategy = outline.strategy;
    execution_.kernel = outline.KernelName();
    execution_.kernel_cached = true;
  }
  // A kernel is loaded on one device, so the device is part of its key.
  const std::string key = absl::StrCat(station.name(), " ", outline.key);
  if (std::shared_ptr<const Kernel> kernel = kernels_.Find(key)) return kernel;
  if (impatient_) return absl::CancelledError();

  Stopwatch stopwatch;
  const auto mailbox = std::make_shared<Mailbox>();
  kernels_.Get(
      key, [&device, task] { return device.Load(task); },
      [mailbox](const KernelCache::Outcome& kernel, bool /*cached*/) { mailbox->Put(kernel); });
  KernelCache::Outcome kernel = mailbox->Take(stop_);
  execution_.kernel_cached = false;
  execution_.seconds.compile += stopwatch.Lap();
  return kernel;
}

absl::StatusOr<Pass> Runner::Prepare(Job job) {
  Pass pass = {.task = {.fold = job.fold, .tuning = job.tuning},
               .station = job.outputs.front().base.station};
  if (job.problem.outputs == 0) return pass;

  std::vector<TensorType> operands;
  for (size_t k = 0; k < job.inputs.size(); ++k) {
    WF_ASSIGN_OR_RETURN(Array input, Bring(*pass.station, job.inputs[k]));
    if (job.fold.inputs()[k].operand == std::ssize(operands)) {
      operands.push_back({input.dtype, std::move(input.layout)});
    }
    pass.inputs.push_back(input.base.address);
    pass.blocks.push_back(std::move(input.block));
  }
  for (const Array& output : job.outputs) {
    pass.outputs.push_back(output.base.address);
    pass.blocks.push_back(output.block);
  }
  job.problem.result = job.outputs.front().layout;
  pass.task.plan = MakePlan(operands, job.problem, job.fold.uses_index());
  pass.task.plan.count = job.count.value_or(job.problem.length);
  WF_ASSIGN_OR_RETURN(pass.kernel, Fetch(*pass.station, pass.task));
  return pass;
}

absl::Status Runner::Run(Job job) {
  WF_ASSIGN_OR_RETURN(const Pass pass, Prepare(std::move(job)));
  return Run(pass, impatient_ ? std::stop_token() : stop_);
}

absl::Status Runner::Run(const Pass& pass, std::stop_token stop) {
  if (pass.kernel == nullptr) return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(const StageTimes seconds,
                      pass.station->device().Run(*pass.kernel, pass.task, pass.inputs, pass.outputs,
                                                 std::move(stop)));
  execution_.seconds.queue += seconds.queue;
  execution_.seconds.kernel += seconds.kernel;
  return absl::OkStatus();
}

// The greatest of one unsigned integer is that integer.
absl::StatusOr<Pass> Runner::PrepareAssign(const Array& from, const Array& to) {
  WF_ASSIGN_OR_RETURN(const Array near, Bring(*to.base.station, from));
  const std::array inputs = {AsWords(near)};
  const std::array outputs = {AsWords(to)};
  WF_ASSIGN_OR_RETURN(const auto recipe, recipes_.Get(std::array{Reduction{.op = "max"}},
                                                      std::array{inputs[0].dtype}));
  return Prepare({recipe->whole(), inputs, outputs, Elementwise(outputs[0].layout)});
}

absl::StatusOr<Pass> Runner::PrepareAdd(const Array& from, const Array& to) {
  const std::array sum = {Reduction{.op = "sum", .map = "x + y", .out_dtype = to.dtype}};
  WF_ASSIGN_OR_RETURN(const auto recipe, recipes_.Get(sum, std::array{to.dtype, to.dtype}));
  return Prepare({recipe->whole(), std::array{to, from}, {&to, 1}, Elementwise(to.layout)});
}

absl::Status Runner::Copy(const Array& from, const Array& to) {
  if (from.dense()) return Move(from.first(), to.first(), from.bytes());
  WF_ASSIGN_OR_RETURN(const Pass pass, PrepareAssign(from, to));
  return Run(pass, stop_);
}

absl::StatusOr<Array> Runner::Bring(Station& station, const Array& array) {
  const Station* const home = array.base.station;
  if (home == &station || (home == nullptr && station.device().reads_host_memory())) return array;
  WF_ASSIGN_OR_RETURN(const Footprint span, FootprintOf(array.layout));
  WF_ASSIGN_OR_RETURN(
      Array copy, Array::Allocate(station, Pool::kWorking, array.dtype, {{span.end - span.begin}}));
  WF_RETURN_IF_ERROR(Move(array.base + span.begin * SizeOf(array.dtype), copy.base, copy.bytes()));
  copy.layout = array.layout;
  copy.layout.offset -= span.begin;
  return copy;
}

absl::Status Runner::Move(Place from, Place to, int64_t bytes) {
  Stopwatch stopwatch;
  absl::Status status = warpfold::Move(from, to, bytes);
  StageTimes& seconds = execution_.seconds;
  (to.station == nullptr ? seconds.download : seconds.upload) += stopwatch.Lap();
  return status;
}

}  // namespace warpfold
