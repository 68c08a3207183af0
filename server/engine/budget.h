// An amount of memory that calls share, and their claims on it.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"

namespace warpfold {

// Safe to share between threads. It must outlive its charges.
class Budget {
 public:
  // A refusal says "... on `place`, where `holders` hold 5 of 8 (`setting`)".
  struct Names {
    std::string place;
    const char* holders;
    const char* setting;
  };

  Budget(int64_t limit, Names names) : limit_(limit), names_(std::move(names)) {}

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }
  int64_t room() const { return limit_ - used_; }

 private:
  friend class Charge;

  const int64_t limit_;
  const Names names_;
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
  ~Charge() { Resize(0).IgnoreError(); }

  // Never waits for room: a full budget is RESOURCE_EXHAUSTED, and changes nothing.
  absl::Status Resize(int64_t bytes);

  int64_t bytes() const { return bytes_; }

 private:
  Budget* budget_;
  int64_t bytes_ = 0;
};

}  // namespace warpfold
