#include "server/cuda/runtime/context.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace warpfold::cuda {
namespace {

absl::StatusOr<Target> TargetOf(CUdevice device) {
  Target target;
  int major = 0;
  int minor = 0;
  for (const auto& [value, attribute] :
       {std::pair(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
        {&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
        {&target.multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
        {&target.threads_per_multiprocessor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR}}) {
    WF_RETURN_IF_ERROR(WF_CUDA(cuDeviceGetAttribute, value, attribute, device));
  }
  target.arch = 10 * major + minor;
  return target;
}

// Null for a GPU that has no pools, as some virtual ones do not.
absl::StatusOr<OwnedPool> MakePool(CUdevice device, int ordinal) {
  int supported = 0;
  WF_RETURN_IF_ERROR(WF_CUDA(cuDeviceGetAttribute, &supported,
                             CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, device));
  if (supported == 0) return OwnedPool();
  CUmemPoolProps properties = {};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = ordinal;
  CUmemoryPool handle = nullptr;
  WF_RETURN_IF_ERROR(WF_CUDA(cuMemPoolCreate, &handle, &properties));
  OwnedPool pool(handle);
  // By default a pool gives all its free memory back to the system at every synchronisation.
  cuuint64_t keep = std::numeric_limits<cuuint64_t>::max();
  WF_RETURN_IF_ERROR(
      WF_CUDA(cuMemPoolSetAttribute, handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep));
  return pool;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Context>> Context::Open(int ordinal) {
  CUdevice device = 0;
  std::array<char, 256> model = {};
  size_t memory = 0;
  WF_RETURN_IF_ERROR(WF_CUDA(cuDeviceGet, &device, ordinal));
  WF_RETURN_IF_ERROR(WF_CUDA(cuDeviceGetName, model.data(), model.size() - 1, device));
  WF_RETURN_IF_ERROR(WF_CUDA(cuDeviceTotalMem, &memory, device));
  WF_ASSIGN_OR_RETURN(const Target target, TargetOf(device));
  DeviceInfo info = {absl::StrCat("cuda:", ordinal), model.data(), absl::StrCat("sm_", target.arch),
                     static_cast<int64_t>(memory), target.multiprocessors};

  // By default the driver spins while it waits for the GPU.
  WF_RETURN_IF_ERROR(WF_CUDA(cuDevicePrimaryCtxSetFlags, device, CU_CTX_SCHED_BLOCKING_SYNC));
  CUcontext context = nullptr;
  WF_RETURN_IF_ERROR(WF_CUDA(cuDevicePrimaryCtxRetain, &context, device));
  absl::Cleanup release = [device] { TheDriver().cuDevicePrimaryCtxRelease(device); };
  WF_RETURN_IF_ERROR(WF_CUDA(cuCtxSetCurrent, context));
  WF_ASSIGN_OR_RETURN(OwnedPool pool, MakePool(device, ordinal));
  size_t stack = 0;
  WF_RETURN_IF_ERROR(WF_CUDA(cuCtxGetLimit, &stack, CU_LIMIT_STACK_SIZE));
  std::move(release).Cancel();
  return std::unique_ptr<Context>(new Context(device, context, std::move(pool), std::move(info),
                                              target, static_cast<int64_t>(stack)));
}

Context::Context(CUdevice device, CUcontext context, OwnedPool pool, DeviceInfo info, Target target,
                 int64_t usual_stack)
    : device_(device),
      context_(context),
      pool_(std::move(pool)),
      info_(std::move(info)),
      target_(target),
      usual_stack_(usual_stack) {}

Context::~Context() {
  MakeCurrent().IgnoreError();
  pool_.reset();
  TheDriver().cuDevicePrimaryCtxRelease(device_);
}

absl::StatusOr<Context::OwnedMemory> Context::Allocate(int64_t bytes, CUstream stream) {
  CUdeviceptr address = 0;
  const int64_t padded = PaddedForLoads(std::max<int64_t>(bytes, 1));
  const absl::Status status =
      pool_ != nullptr ? WF_CUDA(cuMemAllocFromPoolAsync, &address, padded, pool_.get(), stream)
                       : WF_CUDA(cuMemAlloc, &address, padded);
  if (!status.ok())
    return Within(absl::StrCat("allocating ", bytes, " bytes on ", info_.name), status);
  memory_in_use_ += bytes;
  return OwnedMemory(std::bit_cast<void*>(address), {this, stream, bytes});
}

void Context::Free::operator()(void* address) const {
  if (context->pool_ != nullptr) {
    TheDriver().cuMemFreeAsync(reinterpret_cast<CUdeviceptr>(address), stream);
  } else {
    TheDriver().cuStreamSynchronize(stream);
    TheDriver().cuMemFree(reinterpret_cast<CUdeviceptr>(address));
  }
  context->memory_in_use_ -= bytes;
}

bool Context::Has(CUdevice_attribute attribute) const {
  int value = 0;
  return WF_CUDA(cuDeviceGetAttribute, &value, attribute, device_).ok() && value != 0;
}

std::string Context::Uuid() const {
  CUuuid uuid = {};
  if (!WF_CUDA(cuDeviceGetUuid_v2, &uuid, device_).ok()) return {};
  return {uuid.bytes, sizeof(uuid.bytes)};
}

int64_t Context::StackBytes(int bytes_per_thread) const {
  constexpr int64_t kGrain = 256;  // The driver rounds a stack's size up.
  const int64_t more = std::max<int64_t>(bytes_per_thread - usual_stack_, 0);
  return CeilDiv(more, kGrain) * kGrain * resident_threads();
}

absl::Status Context::ResizeStacks(int64_t bytes) {
  WF_RETURN_IF_ERROR(MakeCurrent());
  // Stacks do not come from the pool, which may be keeping all the memory that is free.
  if (bytes > 0 && pool_ != nullptr) WF_RETURN_IF_ERROR(WF_CUDA(cuMemPoolTrimTo, pool_.get(), 0));
  return Within(
      absl::StrCat("making room for ", bytes, " bytes of stacks on ", info_.name),
      WF_CUDA(cuCtxSetLimit, CU_LIMIT_STACK_SIZE, usual_stack_ + bytes / resident_threads()));
}

}  // namespace warpfold::cuda
