#include "server/cuda/cuda_device.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "server/cuda/context.h"
#include "server/cuda/cuda_compiler.h"
#include "server/cuda/stream.h"

namespace warpfold {
namespace {

using cuda::Context;
using cuda::Stream;

struct CudaKernel : Kernel {
  CudaKernel(const Context& context, CUmodule module) : context(context), module(module) {}
  ~CudaKernel() override { context.MakeCurrent().IgnoreError(); }

  const Context& context;
  cuda::OwnedModule module;
  CUfunction function = nullptr;
};

// The kernel's one parameter: a kernel::Parameters, word by word.
std::vector<uint64_t> Parameters(const Task& task, const kernel::Geometry& geometry,
                                 const kernel::Call& call, std::span<const Address> inputs,
                                 std::span<const Address> outputs) {
  static_assert(sizeof(Loop) == sizeof(kernel::Loop) && kIndexOperand == kernel::kIndex &&
                kResultOperand == kernel::kResult);
  const Plan& plan = task.plan;
  std::vector<uint64_t> words;
  const auto append = [&]<typename T>(const T& value) {
    const auto more = std::bit_cast<std::array<uint64_t, sizeof(T) / 8>>(value);
    words.insert(words.end(), more.begin(), more.end());
  };
  for (size_t k = 0; const fold::Input& input : task.fold.inputs()) {
    words.push_back(inputs[k++] + plan.origin[input.operand] * SizeOf(input.dtype));
  }
  for (size_t k = 0; const fold::Output& output : task.fold.outputs()) {
    words.push_back(outputs[k++] + plan.origin[kResultOperand] * SizeOf(output.dtype));
  }
  for (const fold::Constant& param : task.fold.params()) words.push_back(param.bits);
  words.push_back(0);
  std::ranges::for_each(plan.kept, append);
  std::ranges::for_each(plan.reduced, append);
  append(geometry);
  append(call);
  return words;
}

class CudaLease : public Lease {
 public:
  CudaLease(Context& context, cuda::StreamPool::Borrowed stream)
      : context_(context), stream_(std::move(stream)) {}

  ~CudaLease() override {
    buffers_.clear();
    cuda::TheDriver().cuStreamSynchronize(stream_->handle());
  }

  absl::StatusOr<Address> Upload(std::span<const std::byte> host) override {
    WF_ASSIGN_OR_RETURN(const Address address, Allocate(host.size()));
    WF_RETURN_IF_ERROR(stream_->Upload(host, address));
    return address;
  }

  absl::StatusOr<Address> Allocate(size_t bytes) override {
    WF_ASSIGN_OR_RETURN(Context::Memory memory,
                        context_.Allocate(static_cast<int64_t>(bytes), stream_->handle()));
    return cuda::AddressOf(buffers_.emplace_back(std::move(memory)));
  }

  absl::Status Run(const Kernel& kernel, const Task& task, std::span<const Address> inputs,
                   std::span<const Address> outputs, std::stop_token stop) override {
    if (stop.stop_requested()) return absl::CancelledError("the call ended before its kernel ran");
    const cuda::Launch launch = cuda::ChooseLaunch(task, context_.target());
    kernel::Call call = {task.plan.origin[kIndexOperand], task.plan.count};
    if (launch.config.split) {
      WF_ASSIGN_OR_RETURN(call.partials, Allocate(launch.partial_bytes));
      WF_ASSIGN_OR_RETURN(call.tickets, stream_->Tickets(launch.geometry.batches));
    }
    std::vector<uint64_t> words = Parameters(task, launch.geometry, call, inputs, outputs);
    void* parameter = words.data();

    WF_RETURN_IF_ERROR(stream_->Record(Stream::kKernelStart));
    WF_RETURN_IF_ERROR(WF_CUDA(cuLaunchKernel, static_cast<const CudaKernel&>(kernel).function,
                               launch.blocks, 1, 1, launch.config.threads, 1, 1, 0,
                               stream_->handle(), &parameter, nullptr));
    return stream_->Record(Stream::kKernelEnd);
  }

  absl::Status Download(Address source, std::span<std::byte> host) override {
    WF_RETURN_IF_ERROR(stream_->WaitFor(Stream::kKernelEnd));
    Stopwatch stopwatch;
    WF_RETURN_IF_ERROR(stream_->Download(source, host));
    seconds_.download += stopwatch.Lap();
    return absl::OkStatus();
  }

  absl::StatusOr<StageTimes> Finish() override {
    WF_RETURN_IF_ERROR(WF_CUDA(cuStreamSynchronize, stream_->handle()));
    WF_ASSIGN_OR_RETURN(seconds_.upload,
                        stream_->SecondsBetween(Stream::kStart, Stream::kKernelStart));
    WF_ASSIGN_OR_RETURN(seconds_.kernel,
                        stream_->SecondsBetween(Stream::kKernelStart, Stream::kKernelEnd));
    return seconds_;
  }

 private:
  Context& context_;
  cuda::StreamPool::Borrowed stream_;
  std::vector<Context::Memory> buffers_;
  StageTimes seconds_;
};

class CudaDevice : public Device {
 public:
  CudaDevice(std::unique_ptr<Context> context, std::vector<std::unique_ptr<Stream>> streams)
      : context_(std::move(context)), compiler_(context_->target()), streams_(std::move(streams)) {}

  ~CudaDevice() override { context_->MakeCurrent().IgnoreError(); }

  const DeviceInfo& info() const override { return context_->info(); }
  const Compiler& compiler() const override { return compiler_; }
  DeviceUsage usage() const override {
    return {streams_.size(), streams_.in_use(), context_->memory_in_use()};
  }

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

  absl::StatusOr<std::unique_ptr<Lease>> Acquire() override {
    WF_RETURN_IF_ERROR(context_->MakeCurrent());
    cuda::StreamPool::Borrowed stream = streams_.Borrow();
    WF_RETURN_IF_ERROR(stream->Record(Stream::kStart));
    return std::make_unique<CudaLease>(*context_, std::move(stream));
  }

 private:
  const std::unique_ptr<Context> context_;
  const CudaCompiler compiler_;
  cuda::StreamPool streams_;
};

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(int ordinal, int stream_count) {
  WF_ASSIGN_OR_RETURN(std::unique_ptr<Context> context, Context::Open(ordinal));
  WF_RETURN_IF_ERROR(cuda::CheckArch(context->target().arch));
  std::vector<std::unique_ptr<Stream>> streams(stream_count);
  for (std::unique_ptr<Stream>& stream : streams) {
    WF_ASSIGN_OR_RETURN(stream, Stream::Create(*context));
  }
  return std::make_unique<CudaDevice>(std::move(context), std::move(streams));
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
    WF_ASSIGN_OR_RETURN(devices.emplace_back(), Within(absl::StrCat("cuda:", ordinal),
                                                       OpenDevice(ordinal, options.streams)));
  }
  return devices;
}

}  // namespace warpfold
