#include "server/cpu/cpu_device.h"

#include <oneapi/tbb/task_arena.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <semaphore>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "server/cpu/cpu_compiler.h"
#include "server/cpu/driver.h"
#include "server/cpu/host_memory.h"
#include "server/cpu/jit.h"

namespace warpfold {
namespace {

class CpuDevice : public Device {
 public:
  CpuDevice(int threads, std::unique_ptr<Compiler> compiler, std::unique_ptr<cpu::Jit> jit)
      : compiler_(std::move(compiler)),
        jit_(std::move(jit)),
        arena_(threads == 0 ? tbb::task_arena::automatic : threads),
        info_{"cpu", cpu::HostCpuName(), compiler_->arch(),
              sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), arena_.max_concurrency()},
        // More than there are threads, so that small requests pass large ones.
        streams_(std::max<int64_t>(8, 2 * info_.processors)),
        free_streams_(streams_) {}

  const DeviceInfo& info() const override { return info_; }
  const Compiler& compiler() const override { return *compiler_; }
  DeviceUsage usage() const override { return {streams_, streams_in_use_, memory_.in_use()}; }
  int64_t usable_bytes() const override { return usable_bytes_; }
  bool reads_host_memory() const override { return true; }

  absl::StatusOr<std::shared_ptr<const Kernel>> Load(const Task& task) override {
    return jit_->Load(task.fold, cpu::MakeSchedule(task).variant);
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return memory_.Allocate(bytes);
  }

  absl::Status Upload(std::span<const std::byte> host, Address to) override {
    return Copy(std::bit_cast<Address>(host.data()), to, std::ssize(host));
  }

  absl::Status Download(Address from, std::span<std::byte> host) override {
    return Copy(from, std::bit_cast<Address>(host.data()), std::ssize(host));
  }

  absl::Status Copy(Address from, Address to, int64_t bytes) override {
    std::copy_n(std::bit_cast<const std::byte*>(from), bytes, std::bit_cast<std::byte*>(to));
    return absl::OkStatus();
  }

  absl::StatusOr<StageTimes> Run(const Kernel& kernel, const Task& task,
                                 std::span<const Address> inputs, std::span<const Address> outputs,
                                 std::stop_token stop) override {
    Stopwatch stopwatch;
    const bool queues = !task.brief();
    if (queues) free_streams_.acquire();
    ++streams_in_use_;
    const absl::Cleanup release = [this, queues] {
      --streams_in_use_;
      if (queues) free_streams_.release();
    };
    const double queued = stopwatch.Lap();
    cpu::Drive(arena_, static_cast<const cpu::CpuKernel&>(kernel).steps, task, inputs, outputs,
               stop);
    if (stop.stop_requested()) return absl::CancelledError("the call ended while it ran");
    return StageTimes{.queue = queued, .kernel = stopwatch.Lap()};
  }

 private:
  const std::unique_ptr<Compiler> compiler_;
  const std::unique_ptr<cpu::Jit> jit_;
  tbb::task_arena arena_;
  const DeviceInfo info_;
  const int64_t streams_;
  std::counting_semaphore<> free_streams_;
  std::atomic<int64_t> streams_in_use_ = 0;
  // The rest is for messages, the compiler and other programs.
  const int64_t usable_bytes_ = cpu::AvailableBytes() / 4 * 3;
  cpu::HostMemory memory_{usable_bytes_ / 32};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenCpuDevice(int threads) {
  if (threads < 0) return Invalid("threads is ", threads, "; it must be 0 or more");
  WF_ASSIGN_OR_RETURN(std::unique_ptr<Compiler> compiler, MakeCpuCompiler());
  WF_ASSIGN_OR_RETURN(std::unique_ptr<cpu::Jit> jit, cpu::Jit::Create());
  return std::make_unique<CpuDevice>(threads, std::move(compiler), std::move(jit));
}

}  // namespace warpfold
