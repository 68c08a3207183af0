#include "server/cpu/cpu_device.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "server/cpu/codegen/jit.h"
#include "server/cpu/cpu_compiler.h"
#include "server/cpu/drivers/driver.h"
#include "server/cpu/host_memory.h"
#include "server/cpu/tuning.h"
#include "server/device/synchronous_queue.h"
#include "server/metrics/process_memory.h"

namespace warpfold {
namespace {

// What the driver holds for a task: the states that wait to be merged, and those in use.
constexpr int64_t kScratchBytes = int64_t{5} << 20;

// Each running task has a oneTBB arena of its own, and the arenas share one set of worker threads.
// With a single arena that long tasks had filled, a caller could neither start nor give up.
class Arenas {
 public:
  explicit Arenas(int threads) : threads_(threads) {}

  // One arena, to be given back. It is the most recently used, whose workers may still be awake.
  std::list<tbb::task_arena> Take() {
    std::list<tbb::task_arena> taken;
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) idle_.emplace_front(threads_);
    taken.splice(taken.begin(), idle_, idle_.begin());
    return taken;
  }

  void GiveBack(std::list<tbb::task_arena>& taken) {
    const std::lock_guard lock(mutex_);
    idle_.splice(idle_.begin(), taken);
  }

 private:
  const int threads_;
  std::mutex mutex_;
  std::list<tbb::task_arena> idle_;  // Guarded by mutex_.
};

class CpuDevice : public Device {
 public:
  CpuDevice(int threads, std::string design, std::unique_ptr<Compiler> compiler,
            std::unique_ptr<cpu::Jit> jit)
      : compiler_(std::move(compiler)),
        jit_(std::move(jit)),
        info_{"cpu", std::move(design), compiler_->arch(),
              sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
              threads == 0 ? UsableCores() : threads} {
    // Left alone, oneTBB has a thread for each core.
    if (threads != 0 || info_.processors < tbb::info::default_concurrency()) {
      most_threads_.emplace(tbb::global_control::max_allowed_parallelism, info_.processors);
    }
  }

  const DeviceInfo& info() const override { return info_; }
  const Compiler& compiler() const override { return *compiler_; }
  DeviceUsage usage() const override { return {streams_, streams_in_use_, memory_.in_use()}; }
  UsableMemory usable_memory() const override {
    return {.host_bytes = available_ - streams_ * kScratchBytes - spare_bytes_};
  }

  absl::StatusOr<std::shared_ptr<const Kernel>> Load(const Task& task) override {
    return jit_->Load(task, cpu::TunedFor(info_.model, cpu::MakeSchedule(task).variant));
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return memory_.Allocate(bytes);
  }

  std::unique_ptr<Queue> LeaseQueue() override { return std::make_unique<CpuQueue>(*this); }

 private:
  class CpuQueue : public SynchronousQueue {
   public:
    explicit CpuQueue(CpuDevice& device) : device_(device) {}

    // A small call passes through several threads, and on busy cores each would wait its turn.
    void LeaveRoom() override { arenas_ = &device_.narrow_arenas_; }

   private:
    absl::Status Run(const Kernel& kernel, const Task& task, std::span<const Address> inputs,
                     std::span<const Address> outputs, const std::stop_token& stop) override {
      ++device_.streams_in_use_;
      std::list<tbb::task_arena> own;
      if (!task.brief()) own = arenas_->Take();
      const absl::Cleanup release = [&] {
        if (!own.empty()) arenas_->GiveBack(own);
        --device_.streams_in_use_;
      };
      cpu::Drive(own.empty() ? device_.brief_arena_ : own.front(),
                 static_cast<const cpu::CpuKernel&>(kernel).steps, task, inputs, outputs, stop);
      if (stop.stop_requested()) return absl::CancelledError("the call ended while it ran");
      return absl::OkStatus();
    }

    CpuDevice& device_;
    Arenas* arenas_ = &device_.arenas_;
  };

  const std::unique_ptr<Compiler> compiler_;
  const std::unique_ptr<cpu::Jit> jit_;
  const DeviceInfo info_;
  const int64_t available_ = AvailableMemoryBytes();
  // More than there are threads, so that small requests pass large ones, unless memory is short.
  const int64_t streams_ = std::clamp<int64_t>(available_ / 16 / kScratchBytes, 4,
                                               std::max<int64_t>(8, 2 * info_.processors));
  const int64_t spare_bytes_ = available_ / 32;

  std::optional<tbb::global_control> most_threads_;
  Arenas arenas_{static_cast<int>(info_.processors)};
  Arenas narrow_arenas_{std::max(static_cast<int>(info_.processors) - 1, 1)};
  tbb::task_arena brief_arena_{1};  // Never entered: a brief task stays on the caller's thread.
  std::atomic<int64_t> streams_in_use_ = 0;
  cpu::HostMemory memory_{spare_bytes_};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenCpuDevice(int threads,
                                                      const std::optional<std::string>& design) {
  if (threads < 0) return Invalid("threads is ", threads, "; it must be 0 or more");
  WF_ASSIGN_OR_RETURN(std::unique_ptr<Compiler> compiler, MakeCpuCompiler(threads));
  WF_ASSIGN_OR_RETURN(std::unique_ptr<cpu::Jit> jit, cpu::Jit::Create());
  return std::make_unique<CpuDevice>(threads, design.value_or(cpu::HostCpuName()),
                                     std::move(compiler), std::move(jit));
}

}  // namespace warpfold
