#include "server/cuda/cuda_device.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "server/cuda/cuda_compiler.h"
#include "server/cuda/cuda_queue.h"
#include "server/cuda/runtime/import.h"
#include "server/cuda/runtime/registration.h"
#include "server/device/probe.h"

namespace warpfold {
namespace {

using cuda::Context;
using cuda::CudaKernel;
using cuda::Stream;
using Streams = std::vector<std::unique_ptr<Stream>>;

class CudaDevice : public Device {
 public:
  CudaDevice(std::unique_ptr<Context> context, cuda::OwnedStream allocations, Streams streams,
             Streams probe_stream, int64_t free_bytes, cuda::Target target,
             const cuda::TuningTable& tuning)
      : context_(std::move(context)),
        compiler_(target, tuning),
        allocator_(*context_, std::move(allocations), target.small_call_bytes),
        streams_(std::move(streams)),
        probe_stream_(std::move(probe_stream)),
        free_bytes_(free_bytes) {}

  ~CudaDevice() override { context_->MakeCurrent().IgnoreError(); }

  // Comes before any other use.
  absl::Status PassProbe() {
    WF_ASSIGN_OR_RETURN(probe_, Probe::Pass(*this));
    return absl::OkStatus();
  }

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
    return Diagnosed(LoadModule(binary, compiler_.Describe(task).KernelName()));
  }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return Diagnosed(allocator_.Allocate(bytes));
  }

  std::optional<Memory> Register(int file, int64_t offset, int64_t bytes) override {
    return cuda::RegisterFile(*context_, file, offset, bytes);
  }

  std::string uuid() const override { return context_->Uuid(); }

  absl::StatusOr<ImportedBuffer> Import(const std::string& handle) override {
    absl::StatusOr<ImportedBuffer> imported = Diagnosed(cuda::Import(*context_, handle));
    if (!absl::IsInternal(imported.status())) return imported;
    // The GPU has passed the probe, so the fault is the handle's.
    return absl::FailedPreconditionError(
        absl::StrCat("cannot map that memory on ", info().name,
                     "; its owner must be alive and must not have freed it, and containers need "
                     "--ipc=host and --pid=host: ",
                     imported.status().message()));
  }

  absl::Status ResizeStacks(int64_t bytes) override {
    return Diagnosed(context_->ResizeStacks(bytes));
  }

  std::unique_ptr<Queue> LeaseQueue() override {
    return std::make_unique<DiagnosedQueue>(*this, QueueFrom(streams_));
  }

 private:
  // Passes all of a queue's errors through Diagnosed.
  class DiagnosedQueue : public Queue {
   public:
    DiagnosedQueue(CudaDevice& device, std::unique_ptr<Queue> queue)
        : device_(device), queue_(std::move(queue)) {}

    absl::Status Copy(const Memory& from, const Memory& to) override {
      return device_.Diagnosed(queue_->Copy(from, to));
    }
    absl::Status Prefetch(const Memory& from, const Memory& to) override {
      return device_.Diagnosed(queue_->Prefetch(from, to));
    }
    absl::Status Launch(const Kernel& kernel, const Task& task, std::span<const Memory> inputs,
                        std::span<const Memory> outputs, const std::stop_token& stop) override {
      return device_.Diagnosed(queue_->Launch(kernel, task, inputs, outputs, stop));
    }
    bool busy() const override { return queue_->busy(); }
    absl::StatusOr<std::vector<double>> Wait() override {
      return device_.Diagnosed(queue_->Wait());
    }

   private:
    CudaDevice& device_;
    const std::unique_ptr<Queue> queue_;
  };

  std::unique_ptr<Queue> QueueFrom(cuda::StreamPool& pool) {
    return cuda::MakeQueue(*context_, allocator_, compiler_, pool.Borrow());
  }

  absl::StatusOr<std::shared_ptr<const Kernel>> LoadModule(const cuda::Binary& binary,
                                                           const std::string& name) {
    WF_RETURN_IF_ERROR(context_->MakeCurrent());
    CUmodule module = nullptr;
    WF_RETURN_IF_ERROR(WF_CUDA(cuModuleLoadData, &module, binary.image().c_str()));
    auto kernel = std::make_shared<CudaKernel>(*context_, module);
    WF_RETURN_IF_ERROR(WF_CUDA(cuModuleGetFunction, &kernel->function, module, name.c_str()));
    // This also makes a lazy driver load the code now. At the first launch it could stall other
    // streams.
    WF_RETURN_IF_ERROR(WF_CUDA(cuFuncGetAttribute, &kernel->local_bytes,
                               CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, kernel->function));
    return kernel;
  }

  // Most of the driver's errors do not say whether the GPU still works, so after one of those this
  // runs the probe. If that fails too, for any reason but a lack of memory, the error is fatal.
  absl::Status Diagnosed(absl::Status status) {
    if (!absl::IsInternal(status) || !probe_) return status;
    const absl::StatusOr<std::unique_ptr<Buffer>> buffer = allocator_.Allocate(Probe::kBufferBytes);
    const absl::Status probed =
        buffer.ok() ? probe_->Run(*QueueFrom(probe_stream_), **buffer) : buffer.status();
    if (probed.ok() || absl::IsResourceExhausted(probed)) return status;
    return absl::UnavailableError(
        absl::StrCat(status.message(), "; then the probe kernel failed: ", probed.message()));
  }

  template <typename T>
  absl::StatusOr<T> Diagnosed(absl::StatusOr<T> result) {
    if (result.ok()) return result;
    return Diagnosed(result.status());
  }

  const std::unique_ptr<Context> context_;
  const CudaCompiler compiler_;
  cuda::Allocator allocator_;
  cuda::StreamPool streams_;
  cuda::StreamPool
      probe_stream_;  // Its own, since the callers that need it may hold all the others.
  const int64_t free_bytes_;
  std::optional<Probe> probe_;
};

absl::StatusOr<Streams> MakeStreams(Context& context, int count) {
  Streams streams(count);
  for (std::unique_ptr<Stream>& stream : streams) {
    WF_ASSIGN_OR_RETURN(stream, Stream::Create(context));
  }
  return streams;
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(int ordinal, const CudaOptions& options) {
  WF_ASSIGN_OR_RETURN(std::unique_ptr<Context> context, Context::Open(ordinal));
  WF_ASSIGN_OR_RETURN(cuda::OwnedStream allocations, cuda::MakeStream());
  WF_ASSIGN_OR_RETURN(Streams streams, MakeStreams(*context, options.streams));
  WF_ASSIGN_OR_RETURN(Streams probe_stream, MakeStreams(*context, 1));
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  WF_RETURN_IF_ERROR(WF_CUDA(cuMemGetInfo, &free_bytes, &total_bytes));
  cuda::Target target = context->target();
  target.longest_launch = options.longest_launch;
  target.small_call_bytes = options.small_call_bytes;
  auto device =
      std::make_unique<CudaDevice>(std::move(context), std::move(allocations), std::move(streams),
                                   std::move(probe_stream), free_bytes, target, options.tuning);
  WF_RETURN_IF_ERROR(Within("the probe kernel failed", device->PassProbe()));
  return device;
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
  std::vector<absl::Status> failures;
  for (const int ordinal : ordinals) {
    if (ordinal < 0 || ordinal >= count) {
      return Invalid("there is no cuda:", ordinal, "; the GPUs are numbered 0 to ", count - 1);
    }
    if (std::ranges::count(ordinals, ordinal) > 1)
      return Invalid("cuda:", ordinal, " is named twice");
    absl::StatusOr<std::unique_ptr<Device>> device =
        Within(absl::StrCat("cuda:", ordinal), OpenDevice(ordinal, options));
    if (device.ok()) {
      devices.push_back(*std::move(device));
    } else if (options.on_left_out) {
      failures.push_back(device.status());
    } else {
      return device.status();
    }
  }
  if (devices.empty()) {
    const auto append = [](std::string* out, const absl::Status& failure) {
      absl::StrAppend(out, failure.message());
    };
    return absl::FailedPreconditionError(absl::StrJoin(failures, "; ", append));
  }
  for (const absl::Status& failure : failures) options.on_left_out(failure);
  return devices;
}

}  // namespace warpfold
