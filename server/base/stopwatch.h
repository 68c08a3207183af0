#pragma once

#include <chrono>
#include <utility>

namespace warpfold {

class Stopwatch {
 public:
  // Seconds since construction or the last lap.
  double Lap() {
    const auto start = std::exchange(start_, std::chrono::steady_clock::now());
    return std::chrono::duration<double>(start_ - start).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace warpfold
