// What the simulated driver offers beyond CUDA: a measure of how well loads are coalesced.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>

namespace warpfold::sim {

// Memory serves a warp's load in aligned sectors of this many bytes.
inline constexpr int64_t kSectorBytes = 32;

// Totals over loads by warps. The lanes that run one load instruction together make one such load.
struct Traffic {
  int64_t lane_loads = 0;
  int64_t lane_bytes = 0;
  int64_t wanted_bytes = 0;  // A byte that several lanes of one load ask for counts once.
  int64_t sectors = 0;
};

// Both act on the current context.
extern "C" {

// Starts to count, from 0, the loads that kernels make from these bytes.
CUresult WfSimWatchLoads(CUdeviceptr address, size_t size);

// Ends the count. It covers the kernels that have run, so wait for them first.
CUresult WfSimTakeTraffic(Traffic* traffic);

}  // extern "C"

}  // namespace warpfold::sim
