#include "server/cuda/cuda_device.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "server/cuda/cuda_compiler.h"
#include "server/cuda/pacer.h"
#include "server/cuda/runtime/context.h"
#include "server/cuda/runtime/stream.h"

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
std::vector<uint64_t> Parameters(const Task& task, const cuda::Launch& launch,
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
  const int64_t first_result = task.table ? 0 : plan.origin[kResultOperand];
  for (size_t k = 0; const fold::Output& output : task.fold.outputs()) {
    words.push_back(outputs[k++] + first_result * SizeOf(output.dtype));
  }
  for (const fold::Constant& param : task.fold.params()) words.push_back(param.bits);
  words.push_back(0);
  const auto append_loops = [&](const std::vector<Loop>& loops, size_t room) {
    std::for_each(loops.rbegin(), loops.rend(), append);
    for (size_t k = loops.size(); k < room; ++k) append(Loop{});
  };
  append_loops(plan.kept, launch.config.kept_loops);
  append_loops(plan.reduced, launch.config.reduced_loops);
  append(launch.geometry);
  append(call);
  return words;
}

kernel::Cut CutOf(const Task& task, std::span<const Address> arrays) {
  return {.offsets = static_cast<kernel::Word>(arrays[0]),
          .order = static_cast<kernel::Word>(task.runs->kind == Runs::kSorted ? arrays[1] : 0),
          .result_stride = task.runs->result_stride,
          .outputs = task.plan.outputs};
}

// Waits for the launch, and gives its seconds.
absl::StatusOr<double> RunLeg(const CudaKernel& kernel, const cuda::Launch& launch, Stream& stream,
                              std::vector<uint64_t> words) {
  void* parameter = words.data();
  WF_RETURN_IF_ERROR(stream.Record(Stream::kKernelStart));
  WF_RETURN_IF_ERROR(WF_CUDA(cuLaunchKernel, kernel.function, launch.blocks, 1, 1,
                             launch.config.threads, 1, 1, 0, stream.handle(), &parameter, nullptr));
  WF_RETURN_IF_ERROR(stream.Record(Stream::kKernelEnd));
  return stream.KernelSeconds();
}

class CudaBuffer : public Buffer {
 public:
  CudaBuffer(const Context& context, Context::Memory memory)
      : context_(context), memory_(std::move(memory)) {}
  ~CudaBuffer() override { context_.MakeCurrent().IgnoreError(); }

  Address address() const override { return cuda::AddressOf(memory_); }

 private:
  const Context& context_;
  Context::Memory memory_;
};

class CudaDevice : public Device {
 public:
  CudaDevice(std::unique_ptr<Context> context, cuda::OwnedStream allocations,
             std::vector<std::unique_ptr<Stream>> streams, int64_t free_bytes, cuda::Target target,
             const cuda::TuningTable& tuning)
      : context_(std::move(context)),
        compiler_(target, tuning),
        allocations_(std::move(allocations)),
        streams_(std::move(streams)),
        free_bytes_(free_bytes) {}

  ~CudaDevice() override {
    context_->MakeCurrent().IgnoreError();
    cuda::TheDriver().cuStreamSynchronize(allocations_.get());
  }

  const DeviceInfo& info() const override { return context_->info(); }
  const Compiler& compiler() const override { return compiler_; }
  DeviceUsage usage() const override {
    return {streams_.size(), streams_.in_use(), context_->memory_in_use()};
  }

  // The rest is for kernels' code, and for gaps in the pool.
  int64_t usable_bytes() const override { return free_bytes_ / 10 * 9; }
  bool reads_host_memory() const override { return false; }

  Cost Estimate(const Task& task) const override {
    constexpr double kCyclesPerSecond = 3e9;
    constexpr int64_t kCoresPerMultiprocessor = 128;
    const cuda::Launch launch = compiler_.LaunchOf(task);
    const int64_t cores =
        std::min<int64_t>(launch.blocks * launch.geometry.slots * launch.geometry.team,
                          info().processors * kCoresPerMultiprocessor);
    return {task.operations() / (kCyclesPerSecond * static_cast<double>(cores)),
            launch.partial_bytes + launch.carried_bytes};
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

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    WF_RETURN_IF_ERROR(context_->MakeCurrent());
    WF_ASSIGN_OR_RETURN(Context::Memory memory, context_->Allocate(bytes, allocations_.get()));
    WF_RETURN_IF_ERROR(WF_CUDA(cuStreamSynchronize, allocations_.get()));
    return std::make_unique<CudaBuffer>(*context_, std::move(memory));
  }

  absl::Status Upload(std::span<const std::byte> host, Address to) override {
    return OnStream([&](Stream& stream) { return stream.Upload(host, to); });
  }

  absl::Status Download(Address from, std::span<std::byte> host) override {
    return OnStream([&](Stream& stream) { return stream.Download(from, host); });
  }

  absl::Status Copy(Address from, Address to, int64_t bytes) override {
    return OnStream([&](Stream& stream) {
      return WF_CUDA(cuMemcpyDtoDAsync, to, from, bytes, stream.handle());
    });
  }

  absl::StatusOr<StageTimes> Run(const Kernel& kernel, const Task& task,
                                 std::span<const Address> inputs, std::span<const Address> outputs,
                                 std::stop_token stop) override {
    const cuda::Launch launch = compiler_.LaunchOf(task);
    StageTimes seconds;
    Stopwatch stopwatch;
    WF_RETURN_IF_ERROR(OnStream([&](Stream& stream) {
      seconds.queue = stopwatch.Lap();
      kernel::Call call = {task.plan.origin[kIndexOperand], task.plan.count};
      if (task.table) {
        call.table_width = task.table->width;
        call.first_table = task.plan.origin[kResultOperand];
      }
      if (task.runs) call.cut = CutOf(task, inputs.subspan(task.fold.inputs().size()));
      WF_ASSIGN_OR_RETURN(const Context::Memory partials, Scratch(launch.partial_bytes, stream));
      WF_ASSIGN_OR_RETURN(const Context::Memory carried, Scratch(launch.carried_bytes, stream));
      call.partials = static_cast<kernel::Word>(cuda::AddressOf(partials));
      if (launch.config.split) {
        WF_ASSIGN_OR_RETURN(call.tickets, stream.Tickets(launch.geometry.batches));
      }

      absl::Cleanup given_up = [&stream] { stream.DiscardTickets(); };
      for (cuda::Pacer pacer(launch); !pacer.done();) {
        if (stop.stop_requested()) return absl::CancelledError("the call ended while it ran");
        call.leg = pacer.leg();
        call.leg.carried = static_cast<kernel::Word>(cuda::AddressOf(carried));
        WF_ASSIGN_OR_RETURN(const double took,
                            RunLeg(static_cast<const CudaKernel&>(kernel), launch, stream,
                                   Parameters(task, launch, call, inputs, outputs)));
        seconds.kernel += took;
        pacer.Advance(took);
      }
      std::move(given_up).Cancel();
      return absl::OkStatus();
    }));
    return seconds;
  }

 private:
  // Waits for whatever `enqueue` starts, even if it then fails: the caller may free the memory.
  absl::Status OnStream(absl::FunctionRef<absl::Status(Stream&)> enqueue) {
    WF_RETURN_IF_ERROR(context_->MakeCurrent());
    const cuda::StreamPool::Borrowed stream = streams_.Borrow();
    absl::Status status = enqueue(*stream);
    const absl::Status waited = WF_CUDA(cuStreamSynchronize, stream->handle());
    // No lesser error may hide that the device is ruined.
    return status.ok() || (absl::IsUnavailable(waited) && !absl::IsUnavailable(status)) ? waited
                                                                                        : status;
  }

  absl::StatusOr<Context::Memory> Scratch(int64_t bytes, const Stream& stream) {
    if (bytes == 0) return Context::Memory(nullptr, {});
    return context_->Allocate(bytes, stream.handle());
  }

  const std::unique_ptr<Context> context_;
  const CudaCompiler compiler_;
  // Buffers come and go on a stream that does nothing else, so waiting for it is immediate, and
  // makes them usable on all the others.
  const cuda::OwnedStream allocations_;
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
