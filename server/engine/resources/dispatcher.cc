#include "server/engine/resources/dispatcher.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "common/reason.h"
#include "common/status.h"
#include "server/base/stopwatch.h"

namespace warpfold {
namespace {

// After this much a lease is given up, so that other calls get their turn and a stop is noticed.
constexpr int64_t kMostCopiedBytes = int64_t{64} << 20;
constexpr int64_t kMostLaunches = 1024;

constexpr int64_t kRelayBytes = int64_t{8} << 20;

}  // namespace

absl::Status Dispatcher::Admit(double least_seconds) const {
  if (seconds_left_ <= 0) return OutOfTime();
  if (least_seconds <= seconds_left_) return absl::OkStatus();
  return Failure(Reason::kComputeLimit,
                 absl::StrFormat("the call would compute for at least %.3g s; the limit is %g s",
                                 limit_seconds_ - seconds_left_ + least_seconds, limit_seconds_),
                 " (--max-compute-seconds)");
}

absl::Status Dispatcher::OutOfTime() const {
  return Failure(Reason::kComputeLimit, "the call has computed for ", limit_seconds_,
                 " s, which is the limit (--max-compute-seconds)");
}

absl::StatusOr<Memory> Dispatcher::AllocateWorking(ManagedDevice& device, int64_t bytes) {
  if (bytes > device.budget(Pool::kWorking).room()) WF_RETURN_IF_ERROR(Wait());
  return device.Allocate(Pool::kWorking, bytes);
}

absl::StatusOr<ReadyTask> Dispatcher::Prepare(ManagedDevice& device, const PlannedTask& task,
                                              std::shared_ptr<const Kernel> kernel) {
  WF_RETURN_IF_ERROR(Admit(task.cost.least_seconds));
  Budget& working = device.budget(Pool::kWorking);
  if (task.cost.scratch_bytes > working.room()) WF_RETURN_IF_ERROR(Wait());
  ReadyTask ready = {&device, std::move(kernel), Charge(working)};
  WF_RETURN_IF_ERROR(ready.scratch.Grow(task.cost.scratch_bytes));
  if (ready.kernel == nullptr) ready.kernel = device.FindKernel(task);
  if (ready.kernel == nullptr) {
    WF_RETURN_IF_ERROR(Wait());
    WF_ASSIGN_OR_RETURN(KernelCache::Found found, device.GetKernel(task, stop_));
    seconds().compile += found.waited.value_or(0);
    ready.kernel = std::move(found.kernel);
  }
  if (const int64_t stack_bytes = ready.kernel->stack_bytes(); stack_bytes > 0) {
    if (stack_bytes > working.room()) WF_RETURN_IF_ERROR(Wait());
    WF_ASSIGN_OR_RETURN(ready.stacks, device.HoldStacks(stack_bytes));
  }
  return ready;
}

absl::Status Dispatcher::Lease(ManagedDevice& device, const Cost& cost) {
  WF_RETURN_IF_ERROR(device.health_.status());
  if (lease_ && lease_->device == &device && (lease_->turn || cost.immediate) &&
      cost.least_seconds <= lease_->seconds_left && lease_->copied_bytes < kMostCopiedBytes &&
      std::ssize(lease_->reports) < kMostLaunches) {
    return absl::OkStatus();
  }
  WF_RETURN_IF_ERROR(Wait());
  TurnQueue::Turn turn;
  if (cost.immediate) {
    device.turns_.NoteImmediateWork(space_);
  } else {
    Stopwatch stopwatch;
    // Only long work can be refused a turn, so uninterruptible work asks as short work.
    WF_ASSIGN_OR_RETURN(turn, interruptible_ ? device.turns_.Wait(space_, cost.least_seconds, stop_)
                                             : device.turns_.Wait(space_, 0, {}));
    seconds().queue += stopwatch.Lap();
    WF_RETURN_IF_ERROR(device.health_.status());
  }
  lease_ = {.device = &device,
            .turn = std::move(turn),
            .seconds_left = cost.least_seconds + TurnQueue::kLongSeconds,
            .queue = device.device_->LeaseQueue()};
  if (!cost.immediate && device.turns_.ShouldLeaveRoom(space_, cost.least_seconds)) {
    lease_->queue->LeaveRoom();
  }
  return absl::OkStatus();
}

absl::Status Dispatcher::Copy(const Memory& from, const Memory& to) {
  ManagedDevice* const device = DeviceOf(from.on_host ? to : from);
  if (device == nullptr) {
    std::ranges::copy(from.As(), to.As().begin());
    return absl::OkStatus();
  }
  if (!to.on_host && DeviceOf(to) != device) return Relay(from, to);
  return CopyInPieces(*device, from, to, /*prefetch=*/false);
}

absl::Status Dispatcher::Prefetch(const Memory& from, const Memory& to) {
  return CopyInPieces(*DeviceOf(to), from, to, /*prefetch=*/true);
}

absl::Status Dispatcher::CopyInPieces(ManagedDevice& device, const Memory& from, const Memory& to,
                                      bool prefetch) {
  const bool may_register =
      from.registrable != nullptr && !device.compiler().host_access().immediate_copies;
  for (int64_t done = 0; done < from.bytes;) {
    if (done > 0 && stop_.stop_requested()) {
      WF_RETURN_IF_ERROR(Wait());
      return absl::CancelledError("the call ended in a copy");
    }
    Memory piece = from.Slice(done, std::min(from.bytes - done, kMostCopiedBytes));
    if (may_register) {
      Stopwatch stopwatch;
      piece = from.registrable->ForUpload(*device.device_, piece);
      seconds().upload += stopwatch.Lap();
    }
    WF_RETURN_IF_ERROR(CopyPiece(device, piece, to.Slice(done, piece.bytes), prefetch));
    done += piece.bytes;
  }
  return absl::OkStatus();
}

absl::Status Dispatcher::CopyPiece(ManagedDevice& device, const Memory& from, const Memory& to,
                                   bool prefetch) {
  WF_RETURN_IF_ERROR(
      Lease(device, {.immediate = device.compiler().host_access().immediate_copies}));
  Stopwatch stopwatch;
  absl::Status status =
      prefetch ? lease_->queue->Prefetch(from, to) : lease_->queue->Copy(from, to);
  (to.on_host ? seconds().download : seconds().upload) += stopwatch.Lap();
  lease_->copied_bytes += from.bytes;
  lease_->uploading = lease_->uploading || prefetch || from.registered;
  return AfterEnqueuing(std::move(status), {&from, 1}, {&to, 1});
}

// From one device to another, by way of the host.
absl::Status Dispatcher::Relay(const Memory& from, const Memory& to) {
  WF_ASSIGN_OR_RETURN(const Memory relay,
                      DeviceOf(from)->host().Allocate(std::min(from.bytes, kRelayBytes)));
  for (int64_t done = 0; done < from.bytes; done += kRelayBytes) {
    const Memory piece = relay.Slice(0, std::min(from.bytes - done, kRelayBytes));
    WF_RETURN_IF_ERROR(Copy(from.Slice(done, piece.bytes), piece));
    WF_RETURN_IF_ERROR(Wait());
    WF_RETURN_IF_ERROR(Copy(piece, to.Slice(done, piece.bytes)));
  }
  return absl::OkStatus();
}

absl::Status Dispatcher::Launch(const PlannedTask& task, ReadyTask ready,
                                std::span<const Memory> inputs, std::span<const Memory> outputs) {
  const Cost& cost = task.cost;
  const bool is_main = task.task.is_main();
  const auto& kernel = static_cast<const CachedKernel&>(*ready.kernel);
  WF_RETURN_IF_ERROR(Lease(*ready.device, cost));
  // A report names the first kernel, unless a later one does the main work.
  if (report_ && (report_->kernel.empty() || (is_main && !named_main_kernel_))) {
    report_->strategy = task.outline.strategy;
    report_->kernel = kernel.name;
    named_main_kernel_ = is_main;
  }
  Stopwatch stopwatch;
  absl::Status status = cost.immediate || !interruptible_
                            ? lease_->queue->Launch(*kernel.loaded, task.task, inputs, outputs, {})
                            : LaunchWatched(*kernel.loaded, task.task, inputs, outputs);
  seconds_left_ -= stopwatch.Lap();
  lease_->seconds_left -= cost.least_seconds;
  if (status.ok()) lease_->reports.push_back(report_);
  if (busy()) {
    lease_->in_use.push_back(std::move(ready.kernel));
    if (ready.stacks) lease_->in_use.push_back(std::move(ready.stacks));
    lease_->scratch.push_back(std::move(ready.scratch));
  }
  return AfterEnqueuing(std::move(status), inputs, outputs);
}

// Ends the task early if the call ends, a device fails, or the time runs out.
absl::Status Dispatcher::LaunchWatched(const Kernel& kernel, const Task& task,
                                       std::span<const Memory> inputs,
                                       std::span<const Memory> outputs) {
  std::stop_source end;
  const auto request_end = [&end] { end.request_stop(); };
  const std::stop_callback if_call_ends(stop_, request_end);
  const std::stop_callback if_device_fails(lease_->device->health_.token(), request_end);
  const Watchdog::Alarm if_time_runs_out(lease_->device->watchdog_, seconds_left_, end);
  absl::Status status = lease_->queue->Launch(kernel, task, inputs, outputs, end.get_token());
  if (!absl::IsCancelled(status) || stop_.stop_requested()) return status;
  seconds_left_ = 0;
  return OutOfTime();
}

// After an error it waits, since only that shows whether the device has failed for good.
absl::Status Dispatcher::AfterEnqueuing(absl::Status status, std::span<const Memory> inputs,
                                        std::span<const Memory> outputs) {
  if (busy()) {
    for (const Memory& memory : inputs) lease_->in_use.push_back(memory.owner);
    for (const Memory& memory : outputs) lease_->in_use.push_back(memory.owner);
  }
  if (status.ok()) return status;
  ManagedDevice& device = *lease_->device;
  Wait().IgnoreError();
  return device.health_.Check(device.name(), std::move(status));
}

absl::Status Dispatcher::Wait() {
  if (!lease_) return lost_;
  Stopwatch stopwatch;
  const absl::StatusOr<std::vector<double>> times = lease_->queue->Wait();
  lost_.Update(lease_->device->health_.Check(lease_->device->name(), times.status()));
  if (times.ok()) {
    for (size_t k = 0; k < times->size(); ++k) {
      if (lease_->reports[k]) lease_->reports[k]->seconds.kernel += (*times)[k];
    }
    // The wait was for the kernels, as far as they took that long, and otherwise for copies.
    const double waited = stopwatch.Lap();
    const double computing = std::min(waited, std::reduce(times->begin(), times->end()));
    seconds_left_ -= computing;
    (lease_->uploading ? seconds().upload : seconds().download) += waited - computing;
  }
  lease_.reset();
  return lost_;
}

std::shared_ptr<Execution> Dispatcher::BeginReport() {
  named_main_kernel_ = false;
  return report_ = std::make_shared<Execution>(Execution{.strategy = "none"});
}

}  // namespace warpfold
