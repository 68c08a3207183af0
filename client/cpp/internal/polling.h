// Decides whether to poll for a reply, or to sleep until it comes.
//
// Waking a thread can take as long as a whole small call to a server on the same host. So a caller
// whose last waits were all short polls for a short while. One long wait ends that, which spares
// the processor if the server is far, the work is large, or the cores are busy.
#pragma once

#include <algorithm>
#include <chrono>

namespace warpfold::internal {

// For one thread at a time.
class Polling {
 public:
  static constexpr std::chrono::microseconds kShortWait{250};
  static constexpr int kShortWaitsBeforePolling = 16;

  // Whether a wait that has lasted so long should poll again.
  bool GoesOn(std::chrono::nanoseconds waited) const {
    return short_waits_ == kShortWaitsBeforePolling && waited < kShortWait;
  }

  void EndWait(std::chrono::nanoseconds waited) {
    short_waits_ = waited < kShortWait ? std::min(short_waits_ + 1, kShortWaitsBeforePolling) : 0;
  }

 private:
  int short_waits_ = 0;  // In a row.
};

}  // namespace warpfold::internal
