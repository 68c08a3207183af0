// How one design of CPU differs from the rest. Nothing here may change the order in which an output
// takes its elements, so results are the same on all of them.
#pragma once

#include <string_view>

#include "server/cpu/schedule.h"

namespace warpfold::cpu {

// `design` is as HostCpuName gives it.
inline Variant TunedFor(std::string_view design, Variant variant) {
  // Zen 5 fetches one stream faster than four, if it is asked for early enough.
  if (design == "znver5") {
    variant.least_prefetch_bytes = 2048;
    if (variant.rows_in_step) variant.streams = 1;
  }
  return variant;
}

}  // namespace warpfold::cpu
