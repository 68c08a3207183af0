// The line that shows how far a long transfer has come.
#pragma once

#include <unistd.h>

#include <chrono>
#include <string>

#include "client/cpp/options.h"

namespace warpfold::cli {

// "uploaded 1.0 GiB of 4.0 GiB (25%), 512.0 MiB/s".
std::string DescribeProgress(const Progress& progress, double seconds);

// Draws on standard error if that is a terminal, once a transfer has taken half a second. Its
// destructor wipes the line.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  // `call`, reporting here.
  CallOptions Watch(CallOptions call);

  // For work of several calls, which adds up their progress itself.
  void Draw(const Progress& progress);

 private:
  using Clock = std::chrono::steady_clock;

  const bool terminal_ = isatty(STDERR_FILENO) == 1;
  Progress last_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_draw_ = start_ + std::chrono::milliseconds(500);
  bool drawn_ = false;
};

}  // namespace warpfold::cli
