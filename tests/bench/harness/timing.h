// Clocks and medians.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

#include "common/status.h"

namespace warpfold::bench {

// In seconds.
struct Timing {
  double call = 0;    // As the caller sees it.
  double kernel = 0;  // On a GPU, between two events.
};

inline double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// There must be some values.
inline double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

inline Timing Median(const std::vector<Timing>& timings) {
  std::vector<double> calls;
  std::vector<double> kernels;
  for (const auto [call, kernel] : timings) {
    calls.push_back(call);
    kernels.push_back(kernel);
  }
  return {Median(calls), Median(kernels)};
}

inline absl::StatusOr<Timing> MedianOf(int repeats,
                                       const std::function<absl::StatusOr<Timing>()>& run) {
  std::vector<Timing> timings(repeats);
  for (Timing& timing : timings) {
    WF_ASSIGN_OR_RETURN(timing, run());
  }
  return Median(timings);
}

}  // namespace warpfold::bench
