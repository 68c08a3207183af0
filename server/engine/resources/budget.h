// An amount of memory that calls share, and their charges against it.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "common/reason.h"

namespace warpfold {

// Safe to share between threads. It must outlive its charges.
class Budget {
 public:
  static constexpr int64_t kSmallCharge = 128 << 10;

  // A refusal says "... on `place`, where `holders` may hold 8 in all (`setting`)". It does not say
  // how much they hold, since some of them may be another namespace's.
  struct Refusal {
    std::string place;
    const char* holders;
    const char* setting;
    Reason reason = Reason::kMemoryLimit;
  };

  // The last `reserve` bytes are for charges of up to kSmallCharge, so that large calls cannot shut
  // out small ones.
  Budget(int64_t limit, Refusal refusal, int64_t reserve = 0)
      : limit_(limit), reserve_(reserve), refusal_(std::move(refusal)) {}

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }
  int64_t room() const { return limit_ - reserve_ - used_; }  // For a charge of any size.

  // Charges that are past the new limit stay.
  void SetLimit(int64_t limit) { limit_ = limit; }

 private:
  friend class Charge;

  std::atomic<int64_t> limit_;
  const int64_t reserve_;
  const Refusal refusal_;
  std::atomic<int64_t> used_ = 0;
};

// Bytes of a budget, which go back to it when this is destroyed. For one thread at a time.
class Charge {
 public:
  explicit Charge(Budget& budget) : budget_(&budget) {}
  Charge(Charge&& other) noexcept
      : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
  Charge& operator=(Charge&& other) noexcept {
    std::swap(budget_, other.budget_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Charge() { Set(0); }

  // Never waits for room: a full budget is RESOURCE_EXHAUSTED, and changes nothing.
  absl::Status Grow(int64_t more);

  // Does not check for room. It is for shrinking, and for memory that exists already.
  void Set(int64_t bytes) {
    if (bytes != bytes_) budget_->used_ += bytes - bytes_;
    bytes_ = bytes;
  }

  int64_t bytes() const { return bytes_; }

 private:
  Budget* budget_;
  int64_t bytes_ = 0;
};

}  // namespace warpfold
