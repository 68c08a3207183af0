#include "server/rpc/admission/thread_pool.h"

#include <pthread.h>

#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/reason.h"

namespace warpfold {

ThreadPool::~ThreadPool() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  for (Worker& worker : idle_) worker.wake.notify_one();
  empty_.wait(lock, [this] { return busy_.empty() && idle_.empty(); });
  if (retired_.joinable()) retired_.join();
}

absl::Status ThreadPool::Start(Job job) {
  const std::lock_guard lock(mutex_);
  if (std::ssize(busy_) == max_threads_) {
    return Failure(Reason::kOverloaded, "the server is at its limit of ", max_threads_,
                   " calls at once (--max-calls)");
  }
  if (idle_.empty()) {
    idle_.emplace_front();
    try {
      idle_.front().thread = std::thread(&ThreadPool::Serve, this, idle_.begin());
    } catch (const std::system_error& error) {
      idle_.pop_front();
      return Failure(Reason::kOverloaded, "the server cannot start a thread beside those of its ",
                     busy_.size(), " calls (--max-calls): ", error.what());
    }
  }
  busy_.splice(busy_.begin(), idle_, idle_.begin());
  busy_.front().job = std::move(job);
  busy_.front().wake.notify_one();
  return absl::OkStatus();
}

int ThreadPool::threads() const {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(busy_.size() + idle_.size());
}

int ThreadPool::busy() const {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(busy_.size());
}

void ThreadPool::Serve(Workers::iterator self) {
  pthread_setname_np(pthread_self(), "warpfold-call");  // Or it has that of a thread of gRPC's.
  std::unique_lock lock(mutex_);
  while (self->wake.wait_for(lock, patience_, [&] { return self->job || closing_; }) && self->job) {
    std::optional<Job> job = std::exchange(self->job, std::nullopt);
    lock.unlock();
    const absl::Status outcome = std::exchange(job->work, nullptr)();
    lock.lock();
    idle_.splice(idle_.begin(), busy_, self);
    lock.unlock();
    job->report(outcome);
    job.reset();
    lock.lock();
  }
  std::thread previous = std::exchange(retired_, std::move(self->thread));
  idle_.erase(self);
  empty_.notify_all();
  lock.unlock();
  if (previous.joinable()) previous.join();
}

}  // namespace warpfold
