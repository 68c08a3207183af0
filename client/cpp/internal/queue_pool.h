// Event queues for blocking calls. Making one for each would be a twelfth of a small call.
#pragma once

#include <list>
#include <mutex>

#include "client/cpp/internal/transport.h"

namespace warpfold::internal {

// Safe to share between threads. It grows to the most calls that have run at once.
class QueuePool {
 public:
  // The sole use of one queue. No task may be waiting on it when the lease ends.
  class Lease {
   public:
    explicit Lease(QueuePool& pool) : pool_(pool) {
      const std::lock_guard lock(pool_.mutex_);
      if (pool_.idle_.empty()) pool_.idle_.emplace_front();
      held_.splice(held_.begin(), pool_.idle_, pool_.idle_.begin());
    }

    ~Lease() {
      const std::lock_guard lock(pool_.mutex_);
      pool_.idle_.splice(pool_.idle_.begin(), held_);
    }

    EventQueue& queue() { return held_.front(); }

   private:
    QueuePool& pool_;
    std::list<EventQueue> held_;
  };

 private:
  std::mutex mutex_;
  std::list<EventQueue> idle_;  // Guarded by mutex_.
};

}  // namespace warpfold::internal
