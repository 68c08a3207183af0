// The memory of messages in flight: requests, their parsed forms, and replies until they have left.
#pragma once

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/reason.h"

namespace warpfold {

// Nothing waits for room. Safe to share between threads; must outlive its shares.
class MessageBudget {
 public:
  // The last eighth of the budget is for shares up to this size, so that large calls cannot shut
  // out small ones, such as the Drop that would help.
  static constexpr int64_t kSmallShare = 128 << 10;

  // What one call holds. For one thread at a time.
  class Share {
   public:
    explicit Share(MessageBudget& budget) : budget_(budget) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { Set(0); }

    // RESOURCE_EXHAUSTED, with nothing taken, if there is no room.
    absl::Status Grow(int64_t more) {
      const int64_t limit = budget_.limit_;
      const int64_t ceiling = bytes_ + more <= kSmallShare ? limit : limit - limit / 8;
      int64_t used = budget_.used_;
      do {
        if (more > 0 && used + more > ceiling) return Refusal(more, used, ceiling);
      } while (!budget_.used_.compare_exchange_weak(used, used + more));
      bytes_ += more;
      return absl::OkStatus();
    }

    // Whether or not there is room: for memory that already exists.
    void Set(int64_t bytes) {
      budget_.used_ += bytes - bytes_;
      bytes_ = bytes;
    }

   private:
    absl::Status Refusal(int64_t more, int64_t used, int64_t ceiling) const {
      return Failure(Reason::kOverloaded, "the call needs ", bytes_ + more,
                     " bytes for its messages, and other calls hold ", used - bytes_, " of the ",
                     ceiling, " that it may share (--message-memory)");
    }

    MessageBudget& budget_;
    int64_t bytes_ = 0;
  };

  explicit MessageBudget(int64_t limit) : limit_(limit) {}

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }

 private:
  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
};

}  // namespace warpfold
