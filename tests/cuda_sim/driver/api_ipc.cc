// Entry points that describe allocations, and share them between processes.

#include <cstring>

#include "tests/cuda_sim/driver/driver.h"

namespace warpfold::sim {
namespace {

static_assert(sizeof(Export::Handle) <= sizeof(CUipcMemHandle));

// All zeros for an address that is in no allocation.
struct PointerFacts {
  CUcontext context = nullptr;
  CUmemoryPool pool = nullptr;
  unsigned memory_type = 0;
  int ordinal = 0;
  bool exportable = false;
  Range range;
};

PointerFacts FactsOf(const Driver& driver, CUdeviceptr address) {
  for (const auto& [handle, context] : driver.contexts.all()) {
    const DeviceMemory::Allocation* allocation = context->memory.Find(address);
    if (allocation == nullptr) continue;
    const bool pooled = allocation->pool != nullptr;
    return {.context = pooled ? nullptr : handle,  // Pools belong to a device.
            .pool = allocation->pool,
            .memory_type = CU_MEMORYTYPE_DEVICE,
            .ordinal = context->device,
            .exportable = !pooled && allocation->opens == 0,
            .range = allocation->range};
  }
  return {};
}

Result Read(const PointerFacts& facts, CUpointer_attribute attribute, void* value) {
  const auto give = [value]<typename T>(T fact) -> Result {
    *static_cast<T*>(value) = fact;
    return {};
  };
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return give(facts.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return give(facts.memory_type);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return give(false);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return give(facts.ordinal);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return give(facts.exportable);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:  // An address is never used again, so it will do.
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return give(facts.range.begin);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return give(facts.range.size);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return give(facts.pool);
    default:
      return Error(CUDA_ERROR_NOT_SUPPORTED, "attribute ", attribute, " is not simulated");
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has its own style.
extern "C" {

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
  return WithDriver(__func__, [&](Driver& driver) -> Result {
    const PointerFacts facts = FactsOf(driver, address);
    for (unsigned k = 0; k < count; ++k) {
      if (Result read = Read(facts, attributes[k], values[k]); !read.ok()) return read;
    }
    return {};
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  return WithContext(__func__, [&](Context& context) -> Result {
    const DeviceMemory::Allocation* allocation = context.memory.Find(address);
    if (allocation == nullptr) return Error(CUDA_ERROR_NOT_FOUND, context.memory.Describe(address));
    if (base != nullptr) *base = allocation->range.begin;
    if (size != nullptr) *size = allocation->range.size;
    return {};
  });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return WithContext(__func__, [&](Context& context) {
    Export::Handle made;
    Result exported = context.memory.ExportAt(address, context.gpu, made);
    *handle = {};
    std::memcpy(handle, &made, sizeof(made));
    return exported;
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return WithContext(__func__, [&](Context& context) {
    if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) {
      return Error(CUDA_ERROR_INVALID_VALUE, "cuda.h allows only one value of the flags");
    }
    Export::Handle given;
    std::memcpy(static_cast<void*>(&given), &handle, sizeof(given));
    return context.memory.Import(given, context.gpu, *address);
  });
}

// cuda.h does not promise that this waits for the streams, so it does not.
CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return WithContext(__func__,
                     [&](Context& context) { return context.memory.CloseImport(address); });
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace warpfold::sim
