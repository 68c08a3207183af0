// Decides which call gets one of a device's queues next. Flags, metrics and messages call those
// queues streams.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace warpfold {

// A free turn goes to the namespace that holds the fewest, and among those to the one that has held
// them for the least time. Within a namespace, turns go in order of arrival. But long work may hold
// only three quarters of them, so that short work can overtake it.
//
// A turn alone does not make short work quick, since it shares the processors with all that runs.
// So while one namespace has short work, each other holds few turns: one for long work, which can
// fill the device by itself, and a quarter of them in all. Only work that is far shorter than the
// long work that it would wait for may run beside that. Estimates can be far too low, so after
// short work that proved slow, a namespace holds only one turn for short work too.
//
// Safe to share between threads. It must outlive its turns.
class TurnQueue {
  struct Share;

 public:
  // Work is long if it takes this much at the device's peak rate.
  static constexpr double kLongSeconds = 1e-3;

  // Short work has proved slow if it held its turn for this long.
  static constexpr double kSlowSeconds = 5e-3;

  struct Leave {
    Share* share = nullptr;
    double seconds = 0;
    std::chrono::steady_clock::time_point start;
    void operator()(TurnQueue* queue) const { queue->Release(*this); }
  };
  using Turn = std::unique_ptr<TurnQueue, Leave>;

  TurnQueue(std::string device, int64_t streams, double limit_seconds)
      : device_(std::move(device)), streams_(streams), limit_seconds_(limit_seconds) {}

  // `seconds` is the least that the work will take. Short work waits until it has a turn or is
  // stopped. Long work is refused if it has to wait and the backlog of its namespace, `space`,
  // would pass the limit, or once it has waited for as long as the limit.
  absl::StatusOr<Turn> Wait(std::string_view space, double seconds, const std::stop_token& stop);

  // For work that is too short to need a turn. It counts as short work of its namespace.
  void NoteImmediateWork(std::string_view space);

  // Whether that work should leave processors free, since it is slow and others' is short.
  bool ShouldLeaveRoom(std::string_view space, double seconds);

  int64_t waiting() const;

 private:
  // One namespace's use of the device.
  struct Share {
    int64_t running = 0;
    int64_t running_long = 0;
    double running_seconds = 0;  // The estimates of that long work.
    double held_seconds = 0;     // The time of the turns that have ended.
    bool slow = false;           // Whether its last short work proved so.

    // When it stops counting as having short work.
    std::chrono::steady_clock::time_point short_work_until;
  };

  struct Waiter {
    Share& share;
    double seconds = 0;
    bool granted = false;
    std::condition_variable_any woken;
  };

  void Release(const Leave& turn);

  // These need the mutex.
  Share& ShareOf(std::string_view space);
  bool OthersHaveShortWork(const Share& share) const;
  bool CanStart(const Share& share, double seconds) const;
  void GrantFreeTurns();
  void Start(Share& share, double seconds);
  double Backlog(const Share& share) const;

  const std::string device_;
  const int64_t streams_;
  const double limit_seconds_;

  mutable std::mutex mutex_;  // Guards all that follows, and the waiters.
  std::map<std::string, Share, std::less<>> shares_;
  std::list<Waiter*> waiters_;
  int64_t running_ = 0;
  int64_t running_long_ = 0;
  double latest_held_seconds_ = 0;  // The most that a namespace had when it was given a turn.
};

}  // namespace warpfold
