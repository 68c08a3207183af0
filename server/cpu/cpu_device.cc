#include "server/cpu/cpu_device.h"

#include <oneapi/tbb/task_arena.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <semaphore>
#include <utility>

#include "common/status.h"
#include "server/cpu/cpu_compiler.h"
#include "server/cpu/driver.h"
#include "server/cpu/jit.h"

namespace warpfold {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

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
  DeviceUsage usage() const override { return {streams_, streams_in_use_, memory_in_use_}; }

  absl::StatusOr<std::shared_ptr<const Kernel>> Load(const Task& task) override {
    return jit_->Load(task.fold, cpu::MakeSchedule(task).variant);
  }

  absl::StatusOr<std::unique_ptr<Lease>> Acquire() override {
    return std::make_unique<CpuLease>(*this);
  }

 private:
  // Every step is done when its call returns.
  class CpuLease : public Lease {
   public:
    explicit CpuLease(CpuDevice& device) : device_(device) {
      device_.free_streams_.acquire();
      ++device_.streams_in_use_;
    }

    ~CpuLease() override {
      device_.memory_in_use_ -= allocated_;
      --device_.streams_in_use_;
      device_.free_streams_.release();
    }

    absl::StatusOr<Address> Upload(std::span<const std::byte> host) override {
      return std::bit_cast<Address>(host.data());
    }

    absl::StatusOr<Address> Allocate(size_t bytes) override {
      const size_t alignment = bytes >= kHugePage ? kHugePage : 64;
      const size_t padded = (bytes / alignment + 1) * alignment;
      void* memory = buffers_.emplace_back(std::aligned_alloc(alignment, padded), std::free).get();
      if (memory == nullptr) {
        return absl::ResourceExhaustedError(
            absl::StrCat("the host has no room for ", bytes, " bytes"));
      }
      // Faulting in small pages would cost more than the kernel that fills them.
      if (alignment == kHugePage) madvise(memory, padded, MADV_HUGEPAGE);
      allocated_ += static_cast<int64_t>(padded);
      device_.memory_in_use_ += static_cast<int64_t>(padded);
      return std::bit_cast<Address>(memory);
    }

    absl::Status Run(const Kernel& kernel, const Task& task, std::span<const Address> inputs,
                     std::span<const Address> outputs, std::stop_token stop) override {
      Stopwatch stopwatch;
      cpu::Drive(device_.arena_, static_cast<const cpu::CpuKernel&>(kernel).steps, task, inputs,
                 outputs, stop);
      seconds_.kernel += stopwatch.Lap();
      return stop.stop_requested() ? absl::CancelledError("the call ended while it ran")
                                   : absl::OkStatus();
    }

    absl::Status Download(Address source, std::span<std::byte> host) override {
      Stopwatch stopwatch;
      std::copy_n(std::bit_cast<const std::byte*>(source), host.size(), host.data());
      seconds_.download += stopwatch.Lap();
      return absl::OkStatus();
    }

    absl::StatusOr<StageTimes> Finish() override { return seconds_; }

   private:
    CpuDevice& device_;
    std::vector<std::unique_ptr<void, void (*)(void*)>> buffers_;
    int64_t allocated_ = 0;
    StageTimes seconds_;
  };

  const std::unique_ptr<Compiler> compiler_;
  const std::unique_ptr<cpu::Jit> jit_;
  tbb::task_arena arena_;
  const DeviceInfo info_;
  const int64_t streams_;
  std::counting_semaphore<> free_streams_;
  std::atomic<int64_t> streams_in_use_ = 0;
  std::atomic<int64_t> memory_in_use_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenCpuDevice(int threads) {
  if (threads < 0) return Invalid("threads is ", threads, "; it must be 0 or more");
  WF_ASSIGN_OR_RETURN(std::unique_ptr<Compiler> compiler, MakeCpuCompiler());
  WF_ASSIGN_OR_RETURN(std::unique_ptr<cpu::Jit> jit, cpu::Jit::Create());
  return std::make_unique<CpuDevice>(threads, std::move(compiler), std::move(jit));
}

}  // namespace warpfold
