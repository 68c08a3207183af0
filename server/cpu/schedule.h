// How the CPU cuts a plan into blocks for vector code, and the blocks into tasks for threads.
// It depends on the shape alone, so neither the thread count nor an address changes a result.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/device/task.h"

namespace warpfold::cpu {

inline constexpr int64_t kLongestChain = 1 << 19;  // Additions that keep an f64 sum within 1e-10.

// A block is some outputs, along one kept loop, by some depth, along one reduced loop.
enum class Form {
  kRows,         // Lanes run down the depth. An output has a state in each lane.
  kColumns,      // Lanes run across the outputs.
  kShortRows,    // kColumns, with the whole depth as one tile, transposed in registers.
  kThinColumns,  // kColumns, with several rows side by side to fill the lanes.
  kPairs,        // Lanes run across rows, for several queries at once. See pairs/layout.h.
};

// How an input's elements lie from one lane to the next.
enum class Access { kContiguous, kBroadcast, kStrided, kInterleaved, kAlternate };

// All that is compiled into a kernel, besides its fold.
struct Variant {
  Form form = Form::kColumns;
  int lanes = 0;
  int tile = 0;

  // A block is read at this many distant places in step. A core fetches several sequential streams
  // half as fast again as one, and far faster than it fetches short rows in turn.
  int streams = 1;

  int parts = 1;             // kRows: a block's row is cut into so many, each with its own states.
  bool joins_lanes = false;  // kRows: the kernel leaves one state for a row, not one a lane.
  bool steps_back =
      false;  // kColumns: a sweep's last vector is the one that ends with the outputs.
  std::array<Access, kMaxInputs> access = {};

  // The inputs that are too large for the caches, and whose elements the task reads only once.
  std::bitset<kMaxInputs> read_once;

  // Only tuning.h changes these two.
  int prefetch_bytes = 2048;   // How far ahead a single stream is asked for.
  bool spares_caches = false;  // Whether prefetches keep what is read once out of the large caches.

  std::optional<fold::Table::Kind> table;  // Only with kRows or kColumns.
  bool f32_values = false;  // A histogram's values are binned as f32, which holds them exactly.

  // With kRows, a run is of single elements, and scattered ones take no vectors. With kColumns, a
  // run is of whole rows.
  std::optional<Runs::Kind> runs;
  bool run_per_lane = false;  // Short segments, which then have one state each.
  bool many_groups = false;   // Scattered ones, whose states are too large for the nearer caches.
  DType id_type = DType::kI64;

  // With kPairs: the vectors in a panel, and as in Pairs. `tile` is then a number of queries.
  int vectors = 0;
  unsigned row_inputs = 0;
  std::shared_ptr<const fold::PairFold> pairs;
};

struct Schedule {
  Variant variant;
  const char* strategy = "";

  // The two loops that blocks are cut from, whole, and the most of each that one block takes.
  Loop across;
  Loop along;
  int64_t block_outputs = 0;
  int64_t block_depth = 0;
  int64_t length = 0;        // Elements for each output, on average.
  int64_t copies = 1;        // States that each output has in a block.
  int64_t group_states = 1;  // Scattered rows: the states of one group, in whole vectors.

  // For pairs: the loop of the queries, and the most that a block has.
  Loop queries;
  int64_t block_queries = 0;

  // If it is set, `across` stands for two loops, and a block is a stack of layers. This has the
  // outputs of one layer, and the strides from one to the next.
  std::optional<Loop> layer;

  // The plan's loops, with `across` and `along` stepping by blocks. An iteration of the first is a
  // strip of outputs, and one of the second is a step that adds a block to that strip.
  std::vector<Loop> strip_loops;
  std::vector<Loop> step_loops;
  int64_t strips = 0;
  int64_t steps = 0;

  // How many iterations of the loops inside them come between two blocks of `across` and `along`.
  int64_t strip_period = 1;
  int64_t step_period = 1;

  // Tasks that share the steps of one strip. Their states are merged in order.
  int64_t slices = 1;

  // A task starts a fresh state after this many steps, so that no chain of roundings grows long.
  int64_t steps_per_run = 1;

  // If there are runs, theirs is the first of the strip loops.
  int64_t FirstRun(int64_t strip) const;

  int64_t FirstStep(int64_t slice) const;

  // The extents of the block at a strip and at a step.
  int64_t OutputsAt(int64_t strip) const;
  int64_t DepthAt(int64_t step) const;
};

Schedule MakeSchedule(const Task& task);

// A companion is folded in its table's blocks, which are then in the cache.
Variant CompanionVariant(const fold::Fold& companion, const Variant& of_table);
Schedule CompanionSchedule(const Task& task);
bool CompanionGains(const Task& task);

// Whether a selection's task is slower than fold::SelectionAsFold would be.
bool FoldSelectsFaster(const Task& selection);

}  // namespace warpfold::cpu
