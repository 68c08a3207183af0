// A limited amount, such as of threads or bytes, of which no namespace can leave another none.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>

namespace warpfold {

// Part of the amount is divided evenly into shares, each of which is kept for one namespace. The
// rest goes to whoever comes first. So a namespace that is alone can take everything. Safe to share
// between threads. It must outlive its holdings.
class Shares {
 public:
  // What one holder has taken, which goes back when this is destroyed. For one thread at a time.
  class Holding {
   public:
    Holding(Shares& shares, const std::string& space) : shares_(&shares) {
      const std::lock_guard lock(shares.mutex_);
      of_namespace_ = &shares.held_[space];
    }
    Holding(Holding&& other) noexcept
        : shares_(other.shares_),
          of_namespace_(other.of_namespace_),
          amount_(std::exchange(other.amount_, 0)) {}
    ~Holding() { Set(0); }

    // Never waits. If there is no room, it gives false and changes nothing.
    [[nodiscard]] bool Grow(int64_t more) {
      const std::lock_guard lock(shares_->mutex_);
      if (more > shares_->RoomFor(*of_namespace_)) return false;
      Add(more);
      return true;
    }

    // Does not check for room.
    void Set(int64_t amount) {
      if (amount == amount_) return;
      const std::lock_guard lock(shares_->mutex_);
      Add(amount - amount_);
    }

   private:
    void Add(int64_t more) {
      amount_ += more;
      *of_namespace_ += more;
    }

    Shares* shares_;
    int64_t* of_namespace_;
    int64_t amount_ = 0;
  };

  // `divided` is the part of `limit` that is made into shares.
  Shares(int64_t limit, int64_t divided) : limit_(limit), divided_(divided) {}
  explicit Shares(int64_t limit) : Shares(limit, limit / 2) {}

  // What is held already stays, even if it is now part of another's share.
  void DivideAmong(int64_t namespaces) {
    const std::lock_guard lock(mutex_);
    namespaces_ = namespaces;
  }

  int64_t limit() const { return limit_; }

  int64_t HeldBy(const std::string& space) const {
    const std::lock_guard lock(mutex_);
    const auto found = held_.find(space);
    return found == held_.end() ? 0 : found->second;
  }

  // To end a refusal with. It does not depend on what others hold.
  const char* Remark() const {
    const std::lock_guard lock(mutex_);
    return namespaces_ > 1 ? "; part of that is kept for other namespaces" : "";
  }

 private:
  int64_t RoomFor(int64_t own) const {
    const int64_t share = std::max<int64_t>(divided_ / namespaces_, 1);
    const int64_t own_unused = std::max<int64_t>(share - own, 0);
    int64_t free = limit_;
    int64_t others_unused = namespaces_ * share - own_unused;
    for (const auto& [space, held] : held_) {
      free -= held;
      others_unused -= std::min(held, share);
    }
    return std::max(free - std::max<int64_t>(others_unused, 0), std::min(own_unused, free));
  }

  const int64_t limit_;
  const int64_t divided_;
  mutable std::mutex mutex_;  // Guards the rest.
  int64_t namespaces_ = 1;
  std::map<std::string, int64_t> held_;
};

}  // namespace warpfold
