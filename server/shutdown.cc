#include "server/shutdown.h"

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <future>
#include <thread>

#include "absl/strings/str_cat.h"
#include "server/log/log.h"

namespace warpfold {
namespace {

using std::chrono::milliseconds;

// The end of the grace period is for telling callers, and its last part for the system to reap the
// process.
constexpr milliseconds kTimeToClose(500);
constexpr milliseconds kTimeToExit(100);

// What even a failure or a grace period of 0 allows.
constexpr milliseconds kLeastTime(2000);

}  // namespace

Shutdown::Shutdown(std::chrono::seconds grace) : grace_(grace) {
  sigemptyset(&signals_);
  sigaddset(&signals_, SIGTERM);
  sigaddset(&signals_, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  std::thread(&Shutdown::AwaitSignals, this).detach();
}

absl::Status Shutdown::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void Shutdown::Fail(const absl::Status& failure) {
  {
    const std::lock_guard lock(mutex_);
    failure_.Update(failure);
  }
  Log(LogLevel::kError, "a device has failed: shutting down", {{"error", failure.message()}});
  EndProcessWithin(kLeastTime);
  failed_.request_stop();
  begun_.request_stop();
}

void Shutdown::WaitUntilBegun() const {
  std::unique_lock lock(mutex_);
  std::condition_variable_any().wait(lock, begun(), [] { return false; });
}

milliseconds Shutdown::time_for_calls() const {
  return std::max(grace_ - kTimeToClose, milliseconds::zero());
}

void Shutdown::AwaitSignals() {
  int number = 0;
  sigwait(&signals_, &number);
  EndProcessWithin(std::max<milliseconds>(grace_, kLeastTime));
  Log(LogLevel::kInfo, absl::StrCat(number == SIGINT ? "SIGINT" : "SIGTERM", ": shutting down"));
  begun_.request_stop();

  // The signal's default action would do, except in a container's first process, which has none.
  sigwait(&signals_, &number);
  pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
  raise(number);
  std::_Exit(128 + number);
}

void Shutdown::EndProcessWithin(milliseconds time) const {
  std::thread([this, time] {
    std::this_thread::sleep_for(time - kTimeToExit);
    // A log on a disk that has stalled may be the very thing that hangs.
    const std::future<void> logged = std::async(std::launch::async, [] {
      Log(LogLevel::kWarn, "stopped, without waiting for work that cannot be cancelled");
    });
    logged.wait_for(kLeastTime);
    std::_Exit(failure().ok() ? 0 : kExitFailure);
  }).detach();
}

}  // namespace warpfold
