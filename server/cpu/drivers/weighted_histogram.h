// Adds up the weights of the elements of each output of a strip, bin by bin and exactly.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/cpu/drivers/bins.h"

namespace warpfold::cpu {

// For one thread. The members are as in Selection.
class WeightedHistogram {
 public:
  // `arrays` is the task's outputs. All the arguments must outlive it.
  WeightedHistogram(const Steps& steps, const fold::Table& table, const Schedule& schedule,
                    const Bins& bins, std::span<const Address> arrays);

  static int64_t ScratchBytes(const fold::Table& table, const Schedule& schedule);

  void StartOn(int64_t /*output*/, int64_t /*table*/) {}
  void AddBlock(const Frame& block);
  void AddElements(const Frame& block, int64_t output, std::span<const int64_t> depths);
  void MoveInto(int64_t output, int64_t table);

 private:
  uint64_t* SumOf(int64_t output, int64_t slot) {
    return sums_.data() + (output * table_.width + slot) * table_.sums.words;
  }
  void Add(int64_t output, const Words& samples);

  const Scanner scanner_;
  const fold::Table& table_;
  const Bins& bins_;
  const std::span<const Address> arrays_;
  std::vector<uint64_t> sums_;  // The words of one sum are neighbours.
  std::vector<bool> faults_;    // For each output.
  std::vector<int32_t> slots_;  // Of the samples at hand.
};

}  // namespace warpfold::cpu
