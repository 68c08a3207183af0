// The threads on which calls may wait.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "absl/status/status.h"

namespace warpfold {

// Gives each job a thread at once, or refuses it: in a queue, a job could wait behind callers that
// have stalled. Safe to share between threads.
class ThreadPool {
 public:
  struct Job {
    std::function<absl::Status()> work;

    // Gets the outcome, and must not wait. The thread already counts as free by then, so whoever
    // hears of the outcome finds room for another job.
    std::function<void(const absl::Status&)> report;
  };

  // A thread that has had no job for `patience` ends.
  explicit ThreadPool(int max_threads,
                      std::chrono::milliseconds patience = std::chrono::seconds(30))
      : max_threads_(max_threads), patience_(patience) {}

  // Waits for the jobs that it has taken.
  ~ThreadPool();

  // RESOURCE_EXHAUSTED if no thread is free and no more may start.
  absl::Status Start(Job job);

  int threads() const;
  int busy() const;

 private:
  struct Worker {
    std::optional<Job> job;
    std::condition_variable wake;
    std::thread thread;
  };
  using Workers = std::list<Worker>;

  void Serve(Workers::iterator self);

  const int max_threads_;
  const std::chrono::milliseconds patience_;

  mutable std::mutex mutex_;  // Guards all below.
  Workers busy_;
  Workers idle_;         // The most recent first: its caches are warm, and the others can end.
  std::thread retired_;  // The last thread to end, which has joined the one before it.
  std::condition_variable empty_;
  bool closing_ = false;
};

}  // namespace warpfold
