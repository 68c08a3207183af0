#include "server/engine/resources/turn_queue.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/str_format.h"
#include "common/reason.h"
#include "server/base/wait_limit.h"
#include "server/engine/resources/watchdog.h"

namespace warpfold {
namespace {

using Clock = std::chrono::steady_clock;

// A namespace that has been idle may be this far behind the others. With no bound, it could later
// keep them waiting for as long as it was idle.
constexpr double kMostCreditSeconds = 0.1;

// A namespace counts as having short work for this long after the last.
constexpr std::chrono::seconds kShortWorkMemory(1);
constexpr double kFarShorter = 16;

bool IsLong(double seconds) { return seconds >= TurnQueue::kLongSeconds; }

absl::Status Ended() { return absl::CancelledError("the call ended before it had a stream"); }

}  // namespace

absl::StatusOr<TurnQueue::Turn> TurnQueue::Wait(std::string_view space, double seconds,
                                                const std::stop_token& stop) {
  if (stop.stop_requested()) return Ended();
  std::unique_lock lock(mutex_);
  Share& share = ShareOf(space);
  share.held_seconds = std::max(share.held_seconds, latest_held_seconds_ - kMostCreditSeconds);
  if (!IsLong(seconds) && !share.slow) share.short_work_until = Clock::now() + kShortWorkMemory;
  // After this, starting at once overtakes no waiter that could have started.
  GrantFreeTurns();
  if (CanStart(share, seconds)) {
    Start(share, seconds);
    return Turn(this, {&share, seconds, Clock::now()});
  }

  const double ahead = Backlog(share);
  if (IsLong(seconds) && ahead + seconds > limit_seconds_) {
    return Failure(Reason::kOverloaded,
                   absl::StrFormat("%s has at least %.3g s of work running or queued for this "
                                   "namespace, and %.3g s more would pass the limit of "
                                   "%g s (--max-compute-seconds); try again later",
                                   device_, ahead, seconds, limit_seconds_));
  }

  Waiter waiter = {share, seconds};
  const auto place = waiters_.insert(waiters_.end(), &waiter);
  const auto due = IsLong(seconds) ? TimeAfter(limit_seconds_) : Instant::max();
  if (waiter.woken.wait_until(lock, stop, WaitLimit(due), [&] { return waiter.granted; })) {
    return Turn(this, {&share, seconds, Clock::now()});
  }
  waiters_.erase(place);
  if (stop.stop_requested()) return Ended();
  return Failure(Reason::kOverloaded,
                 absl::StrFormat("%s had no stream free for %g s, which is the limit "
                                 "(--max-compute-seconds); try again later",
                                 device_, limit_seconds_));
}

void TurnQueue::NoteImmediateWork(std::string_view space) {
  const std::lock_guard lock(mutex_);
  ShareOf(space).short_work_until = Clock::now() + kShortWorkMemory;
}

bool TurnQueue::ShouldLeaveRoom(std::string_view space, double seconds) {
  const std::lock_guard lock(mutex_);
  const Share& share = ShareOf(space);
  return (IsLong(seconds) || share.slow) && OthersHaveShortWork(share);
}

int64_t TurnQueue::waiting() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(waiters_);
}

void TurnQueue::Release(const Leave& turn) {
  const std::chrono::duration<double> held = Clock::now() - turn.start;
  const std::lock_guard lock(mutex_);
  Share& share = *turn.share;
  share.held_seconds += held.count();
  --share.running;
  --running_;
  if (IsLong(turn.seconds)) {
    --running_long_;
    // Starting again from 0 keeps rounding errors from adding up.
    share.running_seconds = --share.running_long == 0 ? 0 : share.running_seconds - turn.seconds;
  } else {
    share.slow = held.count() >= kSlowSeconds;
  }

  GrantFreeTurns();
}

void TurnQueue::GrantFreeTurns() {
  while (!waiters_.empty()) {
    const auto next = std::ranges::min_element(waiters_, {}, [this](const Waiter* waiter) {
      const Share& share = waiter->share;
      return std::tuple(!CanStart(share, waiter->seconds), share.running, share.held_seconds);
    });
    Waiter& waiter = **next;
    if (!CanStart(waiter.share, waiter.seconds)) return;
    Start(waiter.share, waiter.seconds);
    waiter.granted = true;
    waiter.woken.notify_one();
    waiters_.erase(next);
  }
}

TurnQueue::Share& TurnQueue::ShareOf(std::string_view space) {
  const auto found = shares_.find(space);
  return found != shares_.end() ? found->second : shares_[std::string(space)];
}

bool TurnQueue::OthersHaveShortWork(const Share& share) const {
  return std::ranges::any_of(shares_, [&](const auto& other) {
    return &other.second != &share && other.second.short_work_until > Clock::now();
  });
}

bool TurnQueue::CanStart(const Share& share, double seconds) const {
  if (running_ == streams_) return false;
  if (IsLong(seconds) && running_long_ == std::max<int64_t>(3 * streams_ / 4, 1)) return false;
  const bool none_like_it =
      IsLong(seconds) ? share.running_long == 0 || kFarShorter * seconds <= share.running_seconds
                      : !share.slow || share.running == share.running_long;
  const bool holds_few = none_like_it && share.running < std::max<int64_t>(streams_ / 4, 1);
  return holds_few || !OthersHaveShortWork(share);
}

void TurnQueue::Start(Share& share, double seconds) {
  latest_held_seconds_ = std::max(latest_held_seconds_, share.held_seconds);
  ++share.running;
  ++running_;
  if (!IsLong(seconds)) return;
  ++running_long_;
  ++share.running_long;
  share.running_seconds += seconds;
}

double TurnQueue::Backlog(const Share& share) const {
  double seconds = share.running_seconds;
  for (const Waiter* waiter : waiters_) seconds += &waiter->share == &share ? waiter->seconds : 0;
  return seconds;
}

}  // namespace warpfold
