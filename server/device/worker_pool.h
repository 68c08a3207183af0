// A fixed set of threads for work that blocks, such as compiling or waiting for a GPU.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace warpfold {

class WorkerPool {
 public:
  explicit WorkerPool(int64_t threads);
  ~WorkerPool() { Close(); }

  // Runs all that was posted, and all that those jobs post, then joins the threads.
  void Close();

  // Jobs start in the order that they were posted.
  void Post(std::function<void()> job);

 private:
  void Work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;  // Guarded by mutex_.
  bool closing_ = false;                    // Guarded by mutex_.
  std::vector<std::jthread> threads_;
};

}  // namespace warpfold
