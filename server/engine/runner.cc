#include "server/engine/runner.h"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/reason.h"
#include "common/status.h"

namespace warpfold {
namespace {

// Whether it runs on the caller's thread, without a stream, and is over at once.
bool IsInstant(const Pass& pass) {
  return pass.task.brief() && pass.station->device().reads_host_memory();
}

absl::Status OutOfTime(const EngineOptions& options) {
  return Failure(
      Reason::kComputeLimit,
      absl::StrFormat("the call has computed for %g s, which is the limit (--max-compute-seconds)",
                      options.max_compute_seconds));
}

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

absl::Status Runner::Admit(double least_seconds) const {
  if (seconds_left_ <= 0) return OutOfTime(resources_.options);
  if (least_seconds <= seconds_left_) return absl::OkStatus();
  const double limit = resources_.options.max_compute_seconds;
  return Failure(
      Reason::kComputeLimit,
      absl::StrFormat(
          "the call would compute for at least %.3g s; the limit is %g s (--max-compute-seconds)",
          limit - seconds_left_ + least_seconds, limit));
}

absl::StatusOr<std::shared_ptr<const Kernel>> Runner::Fetch(Station& station, const Task& task) {
  Device& device = station.device();
  const Outline outline = device.compiler().Describe(task);
  // Tables and runs come after kernels that only prepare for them.
  const bool central = task.table || task.runs;
  if (execution_.kernel.empty()) execution_.kernel_cached = true;
  if (execution_.kernel.empty() || (central && !named_for_good_)) {
    execution_.strategy = outline.strategy;
    execution_.kernel = outline.KernelName();
    named_for_good_ = central;
  }
  // A kernel is loaded on one device, so the device is part of its key.
  const std::string key = absl::StrCat(station.name(), " ", outline.key);
  const auto make_compile = [&] { return std::bind_front(&Device::Load, &device, task); };
  WF_ASSIGN_OR_RETURN(KernelCache::Found found, resources_.kernels.Get(key, make_compile, stop_));
  if (found.waited) {
    execution_.kernel_cached = false;
    execution_.seconds.compile += *found.waited;
  }
  return std::move(found.kernel);
}

absl::StatusOr<Pass> Runner::Prepare(Job job) {
  Pass pass = {
      .task = {.fold = job.fold, .tuning = job.tuning, .table = job.table, .runs = job.runs},
      .station = job.outputs.front().base.station};
  if (job.problem.outputs == 0) return pass;

  std::vector<TensorType> operands;
  for (size_t k = 0; k < job.inputs.size(); ++k) {
    WF_ASSIGN_OR_RETURN(Array input, Bring(*pass.station, job.inputs[k]));
    if (k >= job.fold.inputs().size()) {
      input.base = input.first();
    } else if (job.fold.inputs()[k].operand == std::ssize(operands)) {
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
  // Runs are ranges of the index, so their loop must not be turned round.
  pass.task.plan = MakePlan(operands, job.problem, job.fold.uses_index() || job.runs);
  pass.task.plan.count = job.count.value_or(job.problem.length);

  Cost cost;
  if (!IsInstant(pass)) {
    if (stop_.stop_requested()) return absl::CancelledError("the call ended before it ran");
    cost = pass.station->device().Estimate(pass.task);
  }
  WF_RETURN_IF_ERROR(Admit(cost.least_seconds));
  WF_RETURN_IF_ERROR(pass.scratch.emplace(pass.station->working()).Resize(cost.scratch_bytes));
  pass.least_seconds = cost.least_seconds;
  WF_ASSIGN_OR_RETURN(pass.kernel, Fetch(*pass.station, pass.task));
  return pass;
}

absl::Status Runner::Run(Job job) {
  WF_ASSIGN_OR_RETURN(const Pass pass, Prepare(std::move(job)));
  return Run(pass);
}

absl::Status Runner::Run(const Pass& pass) {
  if (pass.kernel == nullptr) return absl::OkStatus();
  if (IsInstant(pass)) return Launch(pass, {});
  WF_ASSIGN_OR_RETURN(const StreamQueue::Turn turn,
                      Queue(*pass.station, pass.least_seconds, stop_));

  std::stop_source leash;
  const auto pull = [&leash] { leash.request_stop(); };
  const std::stop_callback if_call_ends(stop_, pull);
  const std::stop_callback if_device_fails(resources_.health.token(), pull);
  const Watchdog::Alarm if_time_runs_out(resources_.watchdog, seconds_left_, leash);
  absl::Status status = Launch(pass, leash.get_token());
  if (!absl::IsCancelled(status) || stop_.stop_requested()) return status;
  seconds_left_ = 0;
  return OutOfTime(resources_.options);
}

absl::Status Runner::RunToTheEnd(const Pass& pass) {
  if (pass.kernel == nullptr) return absl::OkStatus();
  if (IsInstant(pass)) return Launch(pass, {});
  // Short work is never refused.
  WF_ASSIGN_OR_RETURN(const StreamQueue::Turn turn, Queue(*pass.station, 0, {}));
  return Launch(pass, {});
}

absl::StatusOr<StreamQueue::Turn> Runner::Queue(Station& station, double least_seconds,
                                                const std::stop_token& stop) {
  Stopwatch stopwatch;
  absl::StatusOr<StreamQueue::Turn> turn = station.queue().Wait(least_seconds, stop);
  execution_.seconds.queue += stopwatch.Lap();
  return turn;
}

absl::Status Runner::Launch(const Pass& pass, std::stop_token stop) {
  WF_ASSIGN_OR_RETURN(const StageTimes seconds,
                      pass.station->device().Run(*pass.kernel, pass.task, pass.inputs, pass.outputs,
                                                 std::move(stop)));
  execution_.seconds.queue += seconds.queue;
  execution_.seconds.kernel += seconds.kernel;
  seconds_left_ -= seconds.kernel;
  return absl::OkStatus();
}

// The greatest of one unsigned integer is that integer.
absl::StatusOr<Pass> Runner::PrepareAssign(const Array& from, const Array& to) {
  WF_ASSIGN_OR_RETURN(const Array near, Bring(*to.base.station, from));
  const std::array inputs = {AsWords(near)};
  const std::array outputs = {AsWords(to)};
  WF_ASSIGN_OR_RETURN(const auto recipe, resources_.recipes.Get(std::array{Reduction{.op = "max"}},
                                                                std::array{inputs[0].dtype}));
  return Prepare({recipe->whole(), inputs, outputs, Elementwise(outputs[0].layout)});
}

absl::StatusOr<Pass> Runner::PrepareAdd(const Array& from, const Array& to) {
  const std::array sum = {Reduction{.op = "sum", .map = "x + y", .out_dtype = to.dtype}};
  WF_ASSIGN_OR_RETURN(const auto recipe,
                      resources_.recipes.Get(sum, std::array{to.dtype, to.dtype}));
  return Prepare({recipe->whole(), std::array{to, from}, {&to, 1}, Elementwise(to.layout)});
}

absl::Status Runner::Apply(const Reduction& reduction, const std::vector<Array>& inputs,
                           const ReduceSpec& how, const Array& result) {
  std::vector<DType> dtypes;
  std::vector<TensorType> types;
  for (const Array& input : inputs) {
    dtypes.push_back(input.dtype);
    types.push_back({input.dtype, input.layout});
  }
  WF_ASSIGN_OR_RETURN(const auto recipe, resources_.recipes.Get({&reduction, 1}, dtypes));
  WF_ASSIGN_OR_RETURN(Problem problem, MakeProblem(types, how));
  return Run({recipe->whole(), inputs, {&result, 1}, std::move(problem)});
}

absl::Status Runner::Copy(const Array& from, const Array& to) {
  if (from.dense()) return Move(from.first(), to.first(), from.bytes());
  WF_ASSIGN_OR_RETURN(const Pass pass, PrepareAssign(from, to));
  return Run(pass);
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
  absl::Status status = warpfold::Move(from, to, bytes, stop_);
  StageTimes& seconds = execution_.seconds;
  (to.station == nullptr ? seconds.download : seconds.upload) += stopwatch.Lap();
  return status;
}

}  // namespace warpfold
