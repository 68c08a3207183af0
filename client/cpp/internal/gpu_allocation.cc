#include "client/cpp/internal/gpu_allocation.h"

#include <dlfcn.h>

#include <array>

#include "common/status.h"

namespace warpfold::internal {
namespace {

// Calls the driver's function of that name. The arguments must have the types of its parameters.
template <typename... Arguments>
absl::Status CallDriver(const char* name, Arguments... arguments) {
  // Never closed, since the process's own CUDA code uses it too.
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) {
    return absl::FailedPreconditionError(
        "there is no CUDA driver (libcuda.so.1), so the pointer is not to GPU memory; pass host "
        "memory as a TensorView");
  }
  auto* const function = reinterpret_cast<cuda::Result (*)(Arguments...)>(dlsym(library, name));
  auto* const name_of = reinterpret_cast<cuda::Result (*)(cuda::Result, const char**)>(
      dlsym(library, "cuGetErrorName"));
  if (function == nullptr || name_of == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("the CUDA driver is too old for ", name));
  }
  const cuda::Result result = function(arguments...);
  if (result == 0) return absl::OkStatus();
  const char* error = nullptr;
  if (name_of(result, &error) != 0) error = "an unknown error";
  return absl::FailedPreconditionError(absl::StrCat(name, " failed with ", error));
}

// Runs `work` with the context current, and leaves the thread's own context as it was.
template <typename Work>
absl::Status InContext(void* context, Work work) {
  WF_RETURN_IF_ERROR(CallDriver("cuCtxPushCurrent_v2", context));
  absl::Status status = work();
  status.Update(CallDriver("cuCtxPopCurrent_v2", &context));
  return status;
}

// The driver gives zeros for an address that it does not know.
struct PointerFacts {
  void* context = nullptr;
  unsigned memory_type = 0;
  unsigned managed = 0;
  int ordinal = 0;
  unsigned exportable = 0;
};

absl::StatusOr<PointerFacts> FactsOf(cuda::Address address) {
  PointerFacts facts;
  std::array attributes = {cuda::kContext, cuda::kMemoryType, cuda::kIsManaged,
                           cuda::kDeviceOrdinal, cuda::kIsLegacyIpcCapable};
  std::array<void*, attributes.size()> values = {static_cast<void*>(&facts.context),
                                                 &facts.memory_type, &facts.managed, &facts.ordinal,
                                                 &facts.exportable};
  WF_RETURN_IF_ERROR(CallDriver("cuPointerGetAttributes", unsigned{attributes.size()},
                                attributes.data(), values.data(), address));
  return facts;
}

absl::Status CheckExportable(const PointerFacts& facts) {
  if (facts.managed != 0) {
    return absl::FailedPreconditionError(
        "managed memory cannot be exported; copy the tensor to memory from cudaMalloc, or "
        "synchronize and pass it as a TensorView");
  }
  if (facts.memory_type != cuda::kDeviceMemory) {
    return absl::FailedPreconditionError(
        "the pointer is not to GPU memory, or that has been freed; pass host memory as a "
        "TensorView");
  }
  if (facts.exportable == 0) {
    return absl::FailedPreconditionError(
        "this GPU memory cannot be exported, as is so for that of cudaMallocAsync, cuMemCreate and "
        "PyTorch's expandable segments; copy the tensor to memory from cudaMalloc, or set "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<GpuAllocation> ExportAllocation(const void* pointer, std::optional<void*> stream) {
  const auto address = reinterpret_cast<cuda::Address>(pointer);
  WF_ASSIGN_OR_RETURN(const PointerFacts facts, FactsOf(address));
  WF_RETURN_IF_ERROR(CheckExportable(facts));

  GpuAllocation allocation;
  int device = 0;
  WF_RETURN_IF_ERROR(CallDriver("cuDeviceGet", &device, facts.ordinal));
  WF_RETURN_IF_ERROR(CallDriver("cuDeviceGetUuid_v2", &allocation.device, device));
  WF_RETURN_IF_ERROR(InContext(facts.context, [&] {
    cuda::Address base = 0;
    size_t size = 0;
    WF_RETURN_IF_ERROR(CallDriver("cuMemGetAddressRange_v2", &base, &size, address));
    allocation.byte_offset = static_cast<int64_t>(address - base);
    return CallDriver("cuIpcGetMemHandle", &allocation.handle, base);
  }));
  allocation.synchronize = [context = facts.context, stream] {
    return InContext(context, [stream] {
      return stream ? CallDriver("cuStreamSynchronize", *stream) : CallDriver("cuCtxSynchronize");
    });
  };
  return allocation;
}

}  // namespace warpfold::internal
