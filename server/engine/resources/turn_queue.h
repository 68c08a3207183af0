// Decides which call gets one of a device's queues next. Flags, metrics and messages call those
// queues streams.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace warpfold {

// Turns are given in order of arrival. But long work may hold only three quarters of them, so that
// short work can overtake it. Safe to share between threads. It must outlive its turns.
class TurnQueue {
 public:
  // Work is long if it takes this much at the device's peak rate.
  static constexpr double kLongSeconds = 1e-3;

  struct Leave {
    double seconds = 0;
    void operator()(TurnQueue* queue) const { queue->Release(seconds); }
  };
  using Turn = std::unique_ptr<TurnQueue, Leave>;

  TurnQueue(std::string device, int64_t streams, double limit_seconds)
      : device_(std::move(device)), streams_(streams), limit_seconds_(limit_seconds) {}

  // `seconds` is the least that the work will take. Short work waits until it has a turn or is
  // stopped. Long work is refused if it has to wait and the backlog of long work would pass the
  // limit, or once it has waited for as long as the limit.
  absl::StatusOr<Turn> Wait(double seconds, const std::stop_token& stop);

  int64_t waiting() const;

 private:
  struct Waiter {
    double seconds = 0;
    bool granted = false;
    std::condition_variable_any woken;
  };

  void Release(double seconds);

  // These need the mutex.
  bool TryToStart(double seconds);
  double WaitingSeconds() const;

  const std::string device_;
  const int64_t streams_;
  const double limit_seconds_;

  mutable std::mutex mutex_;  // Guards all that follows, and the waiters.
  std::list<Waiter*> waiters_;
  int64_t running_ = 0;
  int64_t running_long_ = 0;
  double running_seconds_ = 0;
};

}  // namespace warpfold
