// Picks a strategy and a launch geometry. A pure function of the task and the GPU's size.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "server/cuda/kernels/arguments.cuh"
#include "server/device/device.h"

namespace warpfold::cuda {

struct Target {
  int arch = 90;  // 90 for sm_90.
  int multiprocessors = 132;
  int threads_per_multiprocessor = 2048;
};

// These two mirror the enums of the same names in kernels/.
enum class Team { kThread, kWarp, kBlock, kColumn };
enum class Access { kPacked, kBroadcast, kStrided };

// All that is compiled into a kernel, besides its fold. kernels/reduce.cuh shows what each does.
struct Config {
  Team team = Team::kThread;
  bool split = false;
  bool wide_index = false;
  int threads = 0;
  int along = 1;
  int across = 1;
  int unroll = 1;
  int tile = 1;
  int extent = 0;  // Of the innermost reduced loop, if it is baked in.
  int kept_loops = 1;
  int reduced_loops = 1;
  std::array<Access, kMaxInputs> access = {};
};

struct Launch {
  Strategy strategy = Strategy::kAuto;
  Config config;
  kernel::Geometry geometry = {};
  int64_t blocks = 0;
  int64_t partial_bytes = 0;
};

Launch ChooseLaunch(const Task& task, const Target& target);

}  // namespace warpfold::cuda
