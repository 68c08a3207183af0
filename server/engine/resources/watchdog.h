// Stops work that has run out of time.
#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <stop_token>
#include <thread>

namespace warpfold {

using Instant = std::chrono::steady_clock::time_point;

// However large `seconds` is, this does not overflow.
Instant TimeAfter(double seconds);

// Safe to share between threads. It must outlive its alarms.
class Watchdog {
 public:
  // Requests a stop from `source` after `seconds`, unless it is destroyed first.
  class Alarm {
   public:
    Alarm(Watchdog& watchdog, double seconds, std::stop_source source);
    Alarm(const Alarm&) = delete;
    ~Alarm();

   private:
    friend class Watchdog;

    Watchdog& watchdog_;
    const Instant due_;
    std::stop_source source_;
    std::list<Alarm*>::iterator place_;
  };

 private:
  void Watch(const std::stop_token& closing);

  std::mutex mutex_;  // Guards the next two.
  std::list<Alarm*> alarms_;
  Instant next_check_ = Instant::max();
  std::condition_variable_any hastened_;
  std::jthread thread_{[this](const std::stop_token& closing) { Watch(closing); }};
};

}  // namespace warpfold
