// The numbers that ChooseLaunch works from. They follow common practice for reductions on recent
// GPUs; docs/performance.md says which have been measured.
#pragma once

#include <cstdint>

namespace warpfold::cuda {

struct TuningTable {
  int threads_per_block = 256;
  int load_bytes = 16;
  int bytes_in_flight = 64;          // For each thread.
  int state_bytes = 128;             // Of all the outputs that one thread holds.
  int64_t longest_warp_row = 16384;  // Bytes. Longer rows get a block.
  int64_t long_row = 8192;           // Elements.
  int line_bytes = 128;              // The least that a block of `column` reads side by side.
  int64_t wide_packs = 512;          // From here on, a whole warp reads side by side.
  int64_t merge_rounds = 16;  // States that each thread of the last block joins, one after another.
  int64_t split_waves = 2;    // How many times over a split launch fills the chip.
  int64_t chunks_per_split = 4;         // The least work that repays a block's partial state.
  int64_t most_waves = 32;              // Past this, blocks loop over batches.
  int64_t outputs_worth_baking = 4096;  // Fewer do not repay a kernel made for their row's length.
};

inline constexpr TuningTable kTuning;

}  // namespace warpfold::cuda
