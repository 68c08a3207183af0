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

bool IsLong(double seconds) { return seconds >= TurnQueue::kLongSeconds; }

absl::Status Ended() { return absl::CancelledError("the call ended before it had a stream"); }

}  // namespace

absl::StatusOr<TurnQueue::Turn> TurnQueue::Wait(std::string_view space, double seconds,
                                                const std::stop_token& stop) {
  if (stop.stop_requested()) return Ended();
  std::unique_lock lock(mutex_);
  Share& share = ShareOf(space);
  share.held_seconds = std::max(share.held_seconds, latest_held_seconds_ - kMostCreditSeconds);
  // This overtakes nobody unfairly: a waiter that could start would have been let in already.
  if (CanStart(seconds)) {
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
  }

  const auto next = std::ranges::min_element(waiters_, {}, [this](const Waiter* waiter) {
    return std::tuple(!CanStart(waiter->seconds), waiter->share.running,
                      waiter->share.held_seconds);
  });
  if (next == waiters_.end() || !CanStart((*next)->seconds)) return;
  Start((*next)->share, (*next)->seconds);
  (*next)->granted = true;
  (*next)->woken.notify_one();
  waiters_.erase(next);
}

TurnQueue::Share& TurnQueue::ShareOf(std::string_view space) {
  const auto found = shares_.find(space);
  return found != shares_.end() ? found->second : shares_[std::string(space)];
}

bool TurnQueue::CanStart(double seconds) const {
  return running_ < streams_ &&
         (!IsLong(seconds) || running_long_ < std::max<int64_t>(3 * streams_ / 4, 1));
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
