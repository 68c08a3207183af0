// Sends one call's copies and kernels to the devices, within the call's limit on time.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string_view>
#include <utility>
#include <vector>

#include "server/engine/resources/managed_device.h"

namespace warpfold {

// A task that has its kernel and its scratch, so that nothing is left to refuse it.
struct ReadyTask {
  ManagedDevice* device = nullptr;
  std::shared_ptr<const Kernel> kernel;
  Charge scratch;
  std::shared_ptr<const void> stacks;  // Null unless the kernel needs larger ones than usual.
};

// It holds at most one lease: a turn on a device, and one of its queues. Work is enqueued on that
// until Wait, which gives the lease up. Call Wait before waiting for anything else, and before
// reading or freeing host memory that the work writes. Device memory is kept alive until then.
// For one thread at a time.
class Dispatcher {
 public:
  // Its turns count as those of the namespace `space`, whose name must outlive this.
  Dispatcher(double limit_seconds, std::string_view space, std::stop_token stop)
      : limit_seconds_(limit_seconds),
        seconds_left_(limit_seconds),
        space_(space),
        stop_(std::move(stop)) {}

  // Refuses work that cannot fit in what is left of the call's time.
  absl::Status Admit(double least_seconds) const;

  // If the budget is too full, this first waits for the call's work in flight, which may free some.
  absl::StatusOr<Memory> AllocateWorking(ManagedDevice& device, int64_t bytes);

  // Unless it is given `kernel`, it looks in the cache, and on a miss waits for the compiler.
  absl::StatusOr<ReadyTask> Prepare(ManagedDevice& device, const PlannedTask& task,
                                    std::shared_ptr<const Kernel> kernel = nullptr);

  // Makes sure of a lease for work of that cost. Copy and Launch do so for themselves, but calling
  // this with the cost of several lets them share one.
  absl::Status Lease(ManagedDevice& device, const Cost& cost);

  // Copies `from.bytes` bytes between any two memories, which must not overlap.
  absl::Status Copy(const Memory& from, const Memory& to);

  // As in Queue.
  absl::Status Prefetch(const Memory& from, const Memory& to);

  absl::Status Launch(const PlannedTask& task, ReadyTask ready, std::span<const Memory> inputs,
                      std::span<const Memory> outputs);

  // After one failure every later Wait fails too, since the lost work may have been any step's.
  absl::Status Wait();
  bool busy() const { return lease_ && lease_->queue->busy(); }

  // Between these two, neither a stop nor the time limit ends work. They guard writes in place.
  void BeginUninterruptible() { interruptible_ = false; }
  void EndUninterruptible() { interruptible_ = true; }

  const std::stop_token& stop() const { return stop_; }

  // Later work is reported in the result, which is complete after Wait.
  std::shared_ptr<Execution> BeginReport();

 private:
  struct HeldLease {
    ManagedDevice* device = nullptr;
    TurnQueue::Turn turn;     // Null for immediate work.
    double seconds_left = 0;  // Of estimated work, before other calls get their turn.
    int64_t copied_bytes = 0;
    bool uploading = false;  // Whether a wait for its copies is mostly for uploads.
    std::vector<std::shared_ptr<Execution>> reports;  // One for each launch.
    std::vector<std::shared_ptr<const void>> in_use;
    std::vector<Charge> scratch;
    std::unique_ptr<Queue> queue;  // Last, so that it has waited before the rest is freed.
  };

  absl::Status CopyInPieces(ManagedDevice& device, const Memory& from, const Memory& to,
                            bool prefetch);
  absl::Status CopyPiece(ManagedDevice& device, const Memory& from, const Memory& to,
                         bool prefetch);
  absl::Status Relay(const Memory& from, const Memory& to);
  absl::Status LaunchWatched(const Kernel& kernel, const Task& task, std::span<const Memory> inputs,
                             std::span<const Memory> outputs);
  absl::Status AfterEnqueuing(absl::Status status, std::span<const Memory> inputs,
                              std::span<const Memory> outputs);
  absl::Status OutOfTime() const;
  StageTimes& seconds() { return report_ ? report_->seconds : unreported_; }

  const double limit_seconds_;
  double seconds_left_;
  const std::string_view space_;
  const std::stop_token stop_;
  bool interruptible_ = true;
  std::optional<HeldLease> lease_;
  absl::Status lost_;

  std::shared_ptr<Execution> report_;
  bool named_main_kernel_ = false;
  StageTimes unreported_;
};

}  // namespace warpfold
