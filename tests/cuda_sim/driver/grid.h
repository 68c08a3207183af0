// Runs one kernel launch.
#pragma once

#include <cstddef>
#include <random>
#include <vector>

#include "tests/cuda_sim/driver/load_meter.h"
#include "tests/cuda_sim/driver/memory.h"
#include "tests/cuda_sim/driver/module.h"
#include "tests/cuda_sim/driver/result.h"

namespace warpfold::sim {

struct Launch {
  unsigned blocks = 0;
  unsigned threads = 0;
  std::vector<std::byte> arguments;
  std::vector<Range> pinned;  // Host memory that the kernel may use.
};

// Runs the blocks one after another on the calling thread, with a fiber for each of their threads,
// until all have ended or one faults. `random` orders blocks, warps and lanes. Only one call may be
// in progress in the process. `meter` may be null.
Result RunGrid(const Module& module, const Kernel& kernel, const Launch& launch,
               const DeviceMemory& memory, std::mt19937& random, LoadMeter* meter);

}  // namespace warpfold::sim
