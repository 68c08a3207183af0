// The little of cuda.h that the client needs, so that it builds without the toolkit. These are
// fixed by the driver's binary interface, and tests/client/cpp/gpu_memory_test.cc checks them
// against cuda.h.
#pragma once

#include <array>
#include <cstdint>

namespace warpfold::internal::cuda {

using Result = int;        // CUresult. 0 is success.
using Address = uint64_t;  // CUdeviceptr.
using Uuid = std::array<char, 16>;
using IpcHandle = std::array<char, 64>;

// CUpointer_attribute.
inline constexpr int kContext = 1;
inline constexpr int kMemoryType = 2;
inline constexpr int kIsManaged = 8;
inline constexpr int kDeviceOrdinal = 9;
inline constexpr int kIsLegacyIpcCapable = 10;

// CUmemorytype.
inline constexpr unsigned kDeviceMemory = 2;

}  // namespace warpfold::internal::cuda
