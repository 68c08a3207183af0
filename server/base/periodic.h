// A chore on a thread of its own.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

namespace warpfold {

// Does `chore` after each pause, until it is destroyed, which waits for a chore but not a pause.
class Periodic {
 public:
  Periodic(std::chrono::duration<double> pause, std::function<void()> chore)
      : thread_([pause, chore = std::move(chore)](const std::stop_token& stop) {
          std::mutex unshared;
          std::unique_lock lock(unshared);
          std::condition_variable_any sleeper;
          const auto stopped = [&] { return stop.stop_requested(); };
          while (!sleeper.wait_for(lock, stop, pause, stopped)) chore();
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace warpfold
