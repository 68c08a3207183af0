// Cuts a long task into launches of some milliseconds. Between two of them a stop is noticed, and
// other streams get the chip. The cuts follow the measured time, and never show in the results.
#pragma once

#include <cstdint>

#include "server/cuda/launch.h"

namespace warpfold::cuda {

// A task that is not paced has one leg. The launch must outlive this.
class Pacer {
 public:
  explicit Pacer(const Launch& launch) : launch_(launch), pace_(launch.first_leg_steps) {}

  bool done() const { return item_ == items(); }

  // The next one, without its address.
  kernel::Leg leg() const;

  // Moves past that leg, which took `seconds`.
  void Advance(double seconds);

 private:
  int64_t items() const { return launch_.geometry.batches * launch_.geometry.splits; }

  const Launch& launch_;
  int64_t pace_;  // The most steps that a thread takes in a leg.
  int64_t item_ = 0;
  int64_t step_ = 0;
};

}  // namespace warpfold::cuda
