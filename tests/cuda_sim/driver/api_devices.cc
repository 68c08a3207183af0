// Entry points for errors, devices and contexts.

#include <cstdio>
#include <utility>

#include "tests/cuda_sim/driver/driver.h"

namespace warpfold::sim {
namespace {

struct ErrorName {
  CUresult code;
  const char* name;
};

constexpr ErrorName kErrorNames[] = {
#include "error_names.inc"
};

CUresult WithDevice(const char* call, CUdevice device, const std::function<Result(Driver&)>& body) {
  return WithDriver(call, [&](Driver& driver) {
    return driver.HasDevice(device) ? body(driver)
                                    : Error(CUDA_ERROR_INVALID_DEVICE, "no device ", device);
  });
}

Result UnknownLimit(CUlimit limit) {
  return Error(CUDA_ERROR_NOT_SUPPORTED, "limit ", limit, " is not simulated");
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has its own style.
extern "C" {

CUresult cuGetErrorName(CUresult code, const char** name) {
  *name = nullptr;
  for (const ErrorName& error : kErrorNames) {
    if (error.code == code) *name = error.name;
  }
  return *name == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult code, const char** text) {
  const CUresult known = cuGetErrorName(code, text);
  if (known == CUDA_SUCCESS) *text = code == CUDA_SUCCESS ? "no error" : "from the simulator";
  return known;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) { return flags == 0 ? Initialize() : CUDA_ERROR_INVALID_VALUE; }

CUresult cuDeviceGetCount(int* count) {
  return WithDriver(__func__, [&](Driver& driver) -> Result {
    *count = static_cast<int>(driver.settings.devices);
    return {};
  });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return WithDevice(__func__, ordinal, [&](Driver&) -> Result {
    *device = ordinal;
    return {};
  });
}

CUresult cuDeviceGetName(char* name, int capacity, CUdevice device) {
  return WithDevice(__func__, device, [&](Driver&) -> Result {
    if (capacity <= 0) return Error(CUDA_ERROR_INVALID_VALUE, "no room for the name");
    std::snprintf(name, capacity, "Warpfold simulator");
    return {};
  });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return WithDevice(__func__, device, [&](Driver& driver) -> Result {
    *uuid = {};
    std::snprintf(uuid->bytes, sizeof(uuid->bytes), "sim-%u", driver.settings.GpuOf(device));
    return {};
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return WithDevice(__func__, device, [&](Driver& driver) -> Result {
    *bytes = size_t{driver.settings.memory_mib} << 20;
    return {};
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return WithDevice(__func__, device, [&](Driver& driver) -> Result {
    switch (attribute) {
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *value = static_cast<int>(driver.settings.ArchOf(device) / 10);
        return {};
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        *value = static_cast<int>(driver.settings.ArchOf(device) % 10);
        return {};
      case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *value = static_cast<int>(driver.settings.multiprocessors);
        return {};
      case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        *value = kThreadsPerMultiprocessor;
        return {};
      case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
        *value = driver.settings.pools != 0 ? 1 : 0;
        return {};
      case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
        *value = driver.settings.registers != 0 ? 1 : 0;
        return {};
      case CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
        *value = driver.settings.registers_read_only != 0 ? 1 : 0;
        return {};
      case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES:
        *value = driver.settings.host_page_tables != 0 ? 1 : 0;
        return {};
      default:
        return Error(CUDA_ERROR_NOT_SUPPORTED, "attribute ", attribute, " is not simulated");
    }
  });
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
  return WithDevice(__func__, device, [&](Driver& driver) -> Result {
    driver.context_flags[device] = flags;
    return {};
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return WithDevice(__func__, device, [&](Driver& driver) -> Result {
    CUcontext& primary = driver.primary[device];
    if (primary == nullptr) {
      primary = driver.contexts.Add(std::make_shared<Context>(driver.settings, device));
    }
    ++driver.contexts.Find(primary)->references;
    *context = primary;
    return {};
  });
}

// The last release destroys all that lives in the context, and its fault too.
CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return WithDevice(__func__, device, [&](Driver& driver) -> Result {
    const auto primary = driver.primary.find(device);
    if (primary == driver.primary.end()) {
      return Error(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    }
    if (--driver.contexts.Find(primary->second)->references == 0) {
      driver.contexts.Remove(primary->second);
      driver.primary.erase(primary);
    }
    return {};
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return WithDriver(__func__, [&](Driver& driver) -> Result {
    if (context != nullptr && driver.contexts.Find(context) == nullptr) {
      return Error(CUDA_ERROR_INVALID_CONTEXT, "the context is destroyed");
    }
    Driver::current = context;
    return {};
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return WithDriver(__func__, [&](Driver&) -> Result {
    *context = Driver::current;
    return {};
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return WithDriver(__func__, [&](Driver& driver) -> Result {
    if (driver.contexts.Find(context) == nullptr) {
      return Error(CUDA_ERROR_INVALID_CONTEXT, "the context is null or destroyed");
    }
    Driver::pushed_aside.push_back(std::exchange(Driver::current, context));
    return {};
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return WithDriver(__func__, [&](Driver&) -> Result {
    if (Driver::pushed_aside.empty()) return Error(CUDA_ERROR_INVALID_CONTEXT, "none was pushed");
    if (context != nullptr) *context = Driver::current;
    Driver::current = Driver::pushed_aside.back();
    Driver::pushed_aside.pop_back();
    return {};
  });
}

CUresult cuCtxSynchronize() {
  return WithContext(__func__, [](Context& context) { return context.DrainAll(); });
}

CUresult cuCtxGetLimit(size_t* value, CUlimit limit) {
  return WithContext(__func__, [&](Context& context) -> Result {
    if (limit != CU_LIMIT_STACK_SIZE) return UnknownLimit(limit);
    *value = context.stack_bytes;
    return {};
  });
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  return WithContext(__func__, [&](Context& context) {
    if (limit != CU_LIMIT_STACK_SIZE) return UnknownLimit(limit);
    const Result drained = context.DrainAll();
    return drained.ok() ? context.ResizeStacks(value) : drained;
  });
}

CUresult WfSimInject(const char* errors) {
  return WithDriver(__func__, [&](Driver& driver) {
    driver.calls.clear();
    return ParseErrors(errors, driver.settings.errors);
  });
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace warpfold::sim
