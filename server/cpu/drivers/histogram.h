// Counts the elements of each output of a strip into bins.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "server/cpu/drivers/bins.h"

namespace warpfold::cpu {

// For one thread. The members are as in Selection.
class Histogram {
 public:
  // The steps, the schedule and the bins must outlive it.
  Histogram(const Steps& steps, const Task& task, const Schedule& schedule, const Bins& bins,
            Address totals);

  void StartOn(int64_t /*output*/, int64_t /*table*/) {}
  void AddBlock(const Frame& block);
  void AddElements(const Frame& block, int64_t output, std::span<const int64_t> depths);
  void MoveInto(int64_t output, int64_t table);

 private:
  uint64_t* CountsOf(int64_t output) { return counts_.data() + output * sets_ * bins_.slots(); }
  void Count(int64_t output, const Words& samples);
  void CountPending();
  void AddBytes(const Frame& block, int64_t output);

  const Steps& steps_;
  const Scanner scanner_;
  const Bins& bins_;
  const bool of_bytes_;  // Whether an element's slot follows from one byte, in contiguous rows.
  const int64_t sets_;   // For each output.
  uint64_t* const totals_;
  std::vector<uint64_t> counts_;
  std::optional<PendingCounts> pending_;  // If the kernel has counted since the last MoveInto.
};

}  // namespace warpfold::cpu
