#include "server/cuda/cuda_device.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "server/cuda/cuda_compiler.h"
#include "server/cuda/cuda_queue.h"

namespace warpfold {
namespace {

using cuda::Context;
using cuda::CudaKernel;
using cuda::Stream;

class CudaDevice : public Device {
 public:
  CudaDevice(std::unique_ptr<Context> context, cuda::OwnedStream allocations,
             std::vector<std::unique_ptr<Stream>> streams, int64_t free_bytes, cuda::Target target,
             const cuda::TuningTable& tuning)
      : context_(std::move(context)),
        compiler_(target, tuning),
        allocator_(*context_, std::move(allocations), target.small_call_bytes),
        streams_(std::move(streams)),
        free_bytes_(free_bytes) {}

  ~CudaDevice() override { context_->MakeCurrent().IgnoreError(); }

  const DeviceInfo& info() const override { return context_->info(); }
  const Compiler& compiler() const override { return compiler_; }
  DeviceUsage usage() const override {
    return {streams_.size(), streams_.in_use(),
            context_->memory_in_use() - allocator_.kept_bytes()};
  }

  // The rest is for kernels' code, and for gaps in the pool.
  UsableMemory usable_memory() const override { return {.own_bytes = free_bytes_ / 10 * 9}; }

  absl::StatusOr<std::shared_ptr<const Kernel>> Load(const Task& task) override {
    WF_ASSIGN_OR_RETURN(const cuda::Binary binary, compiler_.Compile(task));
    WF_RETURN_IF_ERROR(context_->MakeCurrent());
    CUmodule module = nullptr;
    WF_RETURN_IF_ERROR(WF_CUDA(cuModuleLoadData, &module, binary.cubin.data()));
    auto kernel = std::make_shared<CudaKernel>(*context_, module);
    const std::string name = compiler_.Describe(task).KernelName();
    WF_RETURN_IF_ERROR(WF_CUDA(cuModuleGetFunction, &kernel->function, module, name.c_str()));
    // Makes a lazy driver load the code now. At the first launch it could stall other streams.
    int registers = 0;
    WF_RETURN_IF_ERROR(
        WF_CUDA(cuFuncGetAttribute, &registers, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel->function));
    return kernel;
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return allocator_.Allocate(bytes);
  }

  std::unique_ptr<Queue> LeaseQueue() override {
    return cuda::MakeQueue(*context_, allocator_, compiler_, streams_.Borrow());
  }

 private:
  const std::unique_ptr<Context> context_;
  const CudaCompiler compiler_;
  cuda::Allocator allocator_;
  cuda::StreamPool streams_;
  const int64_t free_bytes_;
};

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(int ordinal, const CudaOptions& options) {
  WF_ASSIGN_OR_RETURN(std::unique_ptr<Context> context, Context::Open(ordinal));
  WF_RETURN_IF_ERROR(cuda::CheckArch(context->target().arch));
  WF_ASSIGN_OR_RETURN(cuda::OwnedStream allocations, cuda::MakeStream());
  std::vector<std::unique_ptr<Stream>> streams(options.streams);
  for (std::unique_ptr<Stream>& stream : streams) {
    WF_ASSIGN_OR_RETURN(stream, Stream::Create(*context));
  }
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  WF_RETURN_IF_ERROR(WF_CUDA(cuMemGetInfo, &free_bytes, &total_bytes));
  cuda::Target target = context->target();
  target.longest_launch = options.longest_launch;
  target.small_call_bytes = options.small_call_bytes;
  return std::make_unique<CudaDevice>(std::move(context), std::move(allocations),
                                      std::move(streams), free_bytes, target, options.tuning);
}

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenCudaDevices(const CudaOptions& options) {
  if (options.streams < 1) return Invalid("streams is ", options.streams, "; it must be 1 or more");
  WF_RETURN_IF_ERROR(cuda::OpenDriver());
  int count = 0;
  WF_RETURN_IF_ERROR(WF_CUDA(cuDeviceGetCount, &count));
  if (count == 0) return absl::FailedPreconditionError("the CUDA driver sees no GPU");

  std::vector<int> ordinals = options.ordinals;
  if (ordinals.empty()) {
    ordinals.resize(count);
    std::iota(ordinals.begin(), ordinals.end(), 0);
  }
  std::vector<std::unique_ptr<Device>> devices;
  for (const int ordinal : ordinals) {
    if (ordinal < 0 || ordinal >= count) {
      return Invalid("there is no cuda:", ordinal, "; the GPUs are numbered 0 to ", count - 1);
    }
    if (std::ranges::count(ordinals, ordinal) > 1)
      return Invalid("cuda:", ordinal, " is named twice");
    WF_ASSIGN_OR_RETURN(devices.emplace_back(),
                        Within(absl::StrCat("cuda:", ordinal), OpenDevice(ordinal, options)));
  }
  return devices;
}

}  // namespace warpfold
