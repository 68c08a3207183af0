// The sizes and the stages of the kernels that search for ranks: those for quantiles, and for top-k
// with a large k. radix.cuh explains the terms.
#pragma once

#include <cstdint>

#include "server/cuda/launch.h"
#include "server/cuda/tables/layout.h"
#include "server/fold/sample.h"

namespace warpfold::cuda {

// Whether one of those kernels runs a task that has a table.
bool IsRanked(const fold::Table& table);

// A quantile's key. Bit 0 of its mark says that the element is kept, and bit 1 that it is NaN.
fold::Sample QuantileSample(const fold::Fold& fold);

class RankingLayout {
 public:
  explicit RankingLayout(const Task& task);

  // These five are as in TableLayout.
  int MostElements(bool /*narrow*/) const { return 128 / key_bytes_; }
  int Blocks(const Config& config) const { return config.across == 1 && key_bytes_ == 4 ? 3 : 2; }
  int MostAcross() const;
  int64_t MostTables(bool column) const;
  static int64_t UsualTeam() { return TableLayout::kThreads; }

  // Sets all that follows the forming of the teams, but for the pace and the grid. A thread takes
  // `steps` steps through a whole item, and `resident_blocks` run at once. With over `most_steps`
  // in all its passes, an item is too long for one launch.
  void Fill(int64_t steps, int64_t most_steps, int64_t resident_blocks, Launch& launch) const;

  // An upper bound on the times that a launch reads its input.
  int64_t MostReads(const Launch& launch) const;

  // Once the grid is chosen.
  void PlaceScratch(Launch& launch) const;

 private:
  int64_t Rounds() const;
  void ListStages(Launch& launch) const;

  const bool quantiles_;
  const int64_t width_;
  const int64_t longest_;
  const int key_bytes_;
  const int element_bytes_;
  const int64_t targets_;
};

}  // namespace warpfold::cuda
