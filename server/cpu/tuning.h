// How one design of CPU differs from the rest. Nothing here may change the order in which an output
// takes its elements, so results are the same on all of them.
#pragma once

#include <string_view>

#include "server/cpu/schedule.h"

namespace warpfold::cpu {

// Whether this processor has AVX-512.
inline bool HasWideVectors() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

// `design` is as HostCpuName gives it.
inline Variant TunedFor(std::string_view design, Variant variant) {
  if (design == "znver5") {
    // It slows down when one load instruction serves several streams, as it does along rows.
    if (variant.form == Form::kRows) variant.streams = 1;
    variant.prefetch_bytes = 8192;
    variant.spares_caches = true;
  }
  return variant;
}

}  // namespace warpfold::cpu
