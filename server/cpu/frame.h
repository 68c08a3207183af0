// The interface between generated code and the loops that call it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "server/device/device.h"

namespace warpfold::cpu {

// Of the elements of one output of a quantile: how many passed the filters, and were NaN among
// those.
struct Tally {
  int64_t kept = 0;
  int64_t nans = 0;
};

// The places in a histogram's counts that its kernel has found, but not yet added 1 to. It counts
// each some vectors later, so that the processor has the address at once and can run ahead.
struct PendingCounts {
  static constexpr int kPlaces = 128;
  alignas(64) std::array<uint32_t, kPlaces> places;
};

// States are stored field by field, `pitch` bytes apart, each field an array of its own type. The
// steps work on whole vectors, so the arrays need room for two vectors past the last state. What
// those spare lanes hold does no harm, since every operation is total.
struct Frame {
  // Moves the block's origin by so many steps along a loop.
  void Move(const Positions& strides, int64_t steps = 1) {
    for (int k = 0; k < kOperands; ++k) origin[k] += steps * strides[k];
  }

  const uint64_t* params = nullptr;
  std::byte* states = nullptr;
  int64_t pitch = 0;
  int64_t count = 0;
  int64_t skipped = 0;  // States that `reset` and `merge` leave alone, in whole vectors.

  // For `accumulate`: a block of `count` outputs by `depth` elements.
  const Address* inputs = nullptr;
  int64_t depth = 0;
  Positions origin = {};
  Positions across = {};
  Positions along = {};
  const int64_t* index_offsets = nullptr;  // Thin columns: what each output adds to its indices.

  // For runs, which are the outputs of rows whose `depth` is the whole axis. Runs explains these.
  const int64_t* offsets = nullptr;
  const int64_t* order = nullptr;
  int64_t order_end = 0;  // Where the last of all the runs ends.
  int64_t longest = 0;
  const std::byte* ids = nullptr;  // Of the block's first position on.
  int64_t group_states = 0;        // Scattered rows: from one group's first state to the next's.

  // For a histogram. If its values are f32, the nearest edge is found in f32 too.
  struct Grid {
    double low = 0;
    double high = 0;
    double scale = 0;  // Bins in a unit.
    double bins = 0;

    // Edge k is computed as k * step + first, and rounded to n fewer bits if `splitter` is 2^n + 1.
    double first = 0;
    double step = 0;
    double splitter = 1;
  } grid;

  // For its `count`. Each output has a power of two of `sets`, each with a count for every slot.
  uint64_t* counts = nullptr;
  int64_t sets = 1;
  PendingCounts* pending = nullptr;

  // For `merge` and `finish`: the states to read, from number `first` on. Columns `accumulate` into
  // `states` from that number on.
  const std::byte* others = nullptr;
  int64_t first = 0;

  // For `finish`.
  const Address* outputs = nullptr;
  int64_t elements = 0;  // `n`.

  // For a quantile's `scan` and `gather`: one for each output. See codegen/key_steps.h.
  Tally* tallies = nullptr;

  // For pairs: the panel's and then the tile of queries'. The last two are flags.
  std::array<std::byte*, 2> operands = {};
  std::array<std::byte*, 2> summaries = {};
  int64_t first_chain = 0;
  int64_t last_chain = 0;

  // The steps for pairs prefetch `ahead` plus each of these offsets in turn. See PairLayout.
  Address ahead = 0;
  const int64_t* ahead_offsets = nullptr;
};

inline std::vector<uint64_t> ParamsOf(const Task& task) {
  std::vector<uint64_t> params;
  params.reserve(task.fold.params().size());
  for (const fold::Constant& param : task.fold.params()) params.push_back(param.bits);
  return params;
}

struct Steps {
  using Step = void (*)(const Frame*);

  // A fold's kernel has these, as does a table's for its companion. Each acts on the first
  // `count` states.
  Step reset = nullptr;       // Sets them to the identity.
  Step accumulate = nullptr;  // Adds a block to them. Rows have `lanes` states for each output.
  Step merge = nullptr;       // Joins others[first + k] into state k.
  Step halve = nullptr;       // Rows only: state k becomes the join of states 2k and 2k + 1.
  Step finish = nullptr;  // Stores the result of others[first + k] as element k, in whole vectors.

  // A table's kernel has these, which write to `states`. codegen/table_steps.h says what.
  Step scan = nullptr;    // Reads a block, tile by tile.
  Step gather = nullptr;  // Reads `count` elements of one output, whose depths are in `order`.
  Step count = nullptr;   // Histograms only: counts a block by its guesses, and writes no `states`.

  // A kernel for pairs has these. The first two write the `operands` of `count` rows or queries.
  Step pack_rows = nullptr;
  Step pack_queries = nullptr;

  // These take one chain of operands into `states`. After the last chain they write `summaries`
  // instead, or the results of `count` queries, each the result's stride in `across` from the next.
  Step chain_rows = nullptr;
  Step chain_queries = nullptr;
  Step chain_pairs = nullptr;
};

}  // namespace warpfold::cpu
