// Entry points for errors, devices and contexts.

#include <cstdio>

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
        *value = kComputeMajor;
        return {};
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        *value = kComputeMinor;
        return {};
      case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *value = static_cast<int>(driver.settings.multiprocessors);
        return {};
      case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        *value = 2048;
        return {};
      default:
        return Error(CUDA_ERROR_NOT_SUPPORTED, "attribute ", attribute, " is not simulated");
    }
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return WithDevice(__func__, device, [&](Driver& driver) -> Result {
    CUcontext& primary = driver.primary[device];
    if (primary == nullptr) {
      primary = driver.contexts.Add(std::make_shared<Context>(driver.settings));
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

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace warpfold::sim
