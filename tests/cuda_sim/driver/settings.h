// What the WARPFOLD_SIM_* environment variables ask for. docs/testing.md lists them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "tests/cuda_sim/driver/result.h"

namespace warpfold::sim {

inline constexpr int kThreadsPerMultiprocessor = 2048;
inline constexpr size_t kUsualStackBytes = 1024;

struct InjectedError {
  std::string call;              // Without the version suffix that cuda.h adds.
  CUresult code = CUDA_SUCCESS;  // With that one, the call does nothing and says that all is well.
  bool sticky = false;  // Whether it ruins the context, even if cuda.h does not say so of the code.
  uint32_t occurrence = 0;  // Counted from 1; 0 means every call.
};

struct Settings {
  // Devices past the end of the list are like its last.
  uint32_t ArchOf(CUdevice device) const {
    return archs[std::min<size_t>(device, archs.size() - 1)];
  }

  // The device's number among all the host's GPUs, of which a process may see only some.
  uint32_t GpuOf(CUdevice device) const { return first_gpu + device; }

  uint32_t devices = 1;
  uint32_t first_gpu = 0;
  uint32_t multiprocessors = 2;
  uint32_t memory_mib = 8192;
  uint32_t seed = 1;
  uint32_t pools = 1;
  uint32_t registers = 1;
  uint32_t registers_read_only = 1;
  uint32_t host_page_tables = 0;
  std::vector<uint32_t> archs = {90};
  std::vector<InjectedError> errors;
};

// Overwrites the fields whose variables are set.
Result ReadEnvironment(Settings& settings);

// Reads a value of WARPFOLD_SIM_FAIL.
Result ParseErrors(const char* text, std::vector<InjectedError>& errors);

}  // namespace warpfold::sim
