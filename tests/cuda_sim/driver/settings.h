// What the WARPFOLD_SIM_* environment variables ask for. docs/testing.md lists them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/cuda_sim/driver/result.h"

namespace warpfold::sim {

inline constexpr int kComputeMajor = 9;
inline constexpr int kComputeMinor = 0;

struct InjectedError {
  std::string call;  // Without the version suffix that cuda.h adds.
  CUresult code = CUDA_SUCCESS;
  uint32_t occurrence = 0;  // Counted from 1; 0 means every call.
};

struct Settings {
  uint32_t devices = 1;
  uint32_t multiprocessors = 2;
  uint32_t memory_mib = 8192;
  uint32_t seed = 1;
  std::vector<InjectedError> errors;
};

// Overwrites the fields whose variables are set.
Result ReadEnvironment(Settings& settings);

}  // namespace warpfold::sim
