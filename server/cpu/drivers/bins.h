// Finds the slots of a histogram's elements, and counts them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/cpu/drivers/scanner.h"

namespace warpfold::cpu {

inline constexpr int64_t kSets = 4;

// Adds 1 at slot_at(n) for the word n of each sample. Neighbouring samples take turns among kSets
// sets of counts, `apart` from each other, so that they need not wait for the same count.
template <typename SlotAt>
void CountSlots(const Words& samples, uint64_t* counts, int64_t apart, SlotAt slot_at) {
  const int64_t stride = samples.stride;
  const int64_t end = samples.count * stride;
  int64_t n = 0;
  for (; n + kSets * stride <= end; n += kSets * stride) {
#pragma GCC unroll 4
    for (int64_t set = 0; set < kSets; ++set) ++counts[set * apart + slot_at(n + set * stride)];
  }
  for (; n < end; n += stride) ++counts[slot_at(n)];
}

// Slot 0 is for values below the bins, and one follows for each bin. The last three are for values
// above them, for NaN, and for elements that are not kept.
class Bins {
 public:
  // fold::EdgesOf describes `edges`.
  Bins(const Task& task, Address edges);

  int64_t slots() const { return bins_ + 4; }
  const Frame::Grid& grid() const { return grid_; }

  // A table has the bins first, and then the entries for values below them, above them, and NaN.
  int64_t EntryOf(int64_t slot) const {
    return slot == 0 ? bins_ : slot <= bins_ ? slot - 1 : slot;
  }

  // Whether the grid computes every edge exactly, so that the kernel's guess is always the slot.
  bool guesses_are_right() const { return guesses_are_right_; }

  // As CountSlots. `apart` may be 0.
  void Count(const Words& samples, uint64_t* counts, int64_t apart) const;

  // Writes the slot of each sample.
  void Place(const Words& samples, int32_t* slots) const;

 private:
  template <typename Real>
  void FitGrid(std::span<const double> edges);

  // Calls `use` with a function from the place of an element's words to its slot.
  void WithSlots(const Words& samples, const auto& use) const;
  template <typename Real>
  void WithSlotsOfReals(const Words& samples, const auto& use) const;

  const int64_t bins_;
  const bool ranked_;
  const bool f32_values_;
  const bool weighted_;
  const Address edges_;
  Frame::Grid grid_;

  bool guesses_are_right_ = false;

  // Otherwise, the least value of each bin's slot, if the bins are even enough that the kernel's
  // guess is always the right slot or the one above.
  std::vector<double> starts_;
};

}  // namespace warpfold::cpu
