// The CUDA driver's functions, owners for its handles, and its errors as statuses.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <type_traits>

#include "server/cuda/runtime/library.h"
#include "server/device/device.h"

// Calls a function of the driver, which must be open, and gives its result as a status.
#define WF_CUDA(function, ...) \
  ::warpfold::cuda::ToStatus(#function, ::warpfold::cuda::TheDriver().function(__VA_ARGS__))

namespace warpfold::cuda {

// clang-format off
#define WF_DRIVER_FUNCTIONS(X)                                                                   \
  X(cuInit) X(cuGetErrorName) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet)             \
  X(cuDeviceGetName) X(cuDeviceTotalMem) X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain)     \
  X(cuDevicePrimaryCtxRelease) X(cuCtxSetCurrent) X(cuStreamCreate) X(cuStreamDestroy)           \
  X(cuStreamSynchronize) X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord)                     \
  X(cuEventSynchronize) X(cuEventElapsedTime) X(cuMemPoolCreate) X(cuMemPoolDestroy)             \
  X(cuMemPoolSetAttribute) X(cuMemAllocFromPoolAsync) X(cuMemFreeAsync) X(cuMemHostAlloc)        \
  X(cuMemFreeHost) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemsetD8Async)                  \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncGetAttribute)             \
  X(cuLaunchKernel) X(cuMemcpyDtoDAsync) X(cuMemGetInfo) X(cuStreamWaitEvent)                    \
  X(cuEventQuery) X(cuDevicePrimaryCtxSetFlags) X(cuMemAlloc) X(cuMemFree) X(cuMemPoolTrimTo)    \
  X(cuCtxGetLimit) X(cuCtxSetLimit) X(cuMemHostRegister) X(cuMemHostUnregister)                  \
  X(cuDeviceGetUuid_v2) X(cuIpcOpenMemHandle) X(cuIpcCloseMemHandle) X(cuMemGetAddressRange)
// clang-format on

struct Driver {
  WF_DRIVER_FUNCTIONS(WF_DECLARE_FUNCTION)
};

// Loads and initialises the driver, the first time. The error says why there is no GPU to use.
// It is NOT_FOUND only if no driver is installed.
absl::Status OpenDriver();

const Driver& TheDriver();

// UNAVAILABLE for an error that ruins the context, and RESOURCE_EXHAUSTED for a lack of memory.
// Any other is INTERNAL, and may or may not have ruined the context.
absl::Status ToStatus(const char* function, CUresult result);

template <auto kDestroy>
struct Destroy {
  void operator()(auto* handle) const { (TheDriver().*kDestroy)(handle); }
};

// The handle's context must be current when its owner is destroyed.
template <typename Handle, auto kDestroy>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<kDestroy>>;

using OwnedStream = Owner<CUstream, &Driver::cuStreamDestroy>;
using OwnedEvent = Owner<CUevent, &Driver::cuEventDestroy>;
using OwnedPool = Owner<CUmemoryPool, &Driver::cuMemPoolDestroy>;
using OwnedModule = Owner<CUmodule, &Driver::cuModuleUnload>;
using PinnedMemory = Owner<void*, &Driver::cuMemFreeHost>;

absl::StatusOr<OwnedStream> MakeStream();  // A non-blocking one.
absl::StatusOr<OwnedEvent> MakeEvent(unsigned flags);

// An event for Await. It keeps no time.
absl::StatusOr<OwnedEvent> MakeFence();

// Waits until the GPU has passed the fence. It polls at first, because a sleeping thread is slow to
// wake, and then sleeps.
absl::Status Await(CUevent fence);

// Kernels read whole blocks, so memory comes in multiples of those.
constexpr int64_t PaddedForLoads(int64_t bytes) {
  return (bytes + kLoadBlockBytes - 1) / kLoadBlockBytes * kLoadBlockBytes;
}

}  // namespace warpfold::cuda
