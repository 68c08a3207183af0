// The state of a reduction whose elements come in several parts, in a device's memory.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/engine/grouping.h"
#include "server/engine/part_state.h"
#include "server/engine/runner.h"
#include "server/engine/state_format.h"
#include "server/fold/fused_reductions.h"

namespace warpfold {

// A partial state that is known to suit a request. A request can hold thousands, so this keeps
// nothing of the header, which can take megabytes.
struct PackedState {
  Array bytes;  // Dense, from its base on.
  int64_t header_bytes = 0;
  int64_t outputs = 0;
};

// A partial state as callers hold it: a u8 array, of which the header has been read.
struct OpenedState {
  static absl::StatusOr<OpenedState> Open(Runner& runner, Station& station, const Array& bytes);

  // Refuses a state of other reductions, input types or shape than `wanted`, or of the wrong size.
  absl::StatusOr<PackedState> Check(const StateHeader& wanted,
                                    const fold::FusedReductions& recipe) const;

  Array bytes;  // Dense, from its base on.
  StateHeader header;
  int64_t header_bytes = 0;
};

absl::StatusOr<int64_t> PackedSize(const StateHeader& header, const fold::FusedReductions& recipe);

// It has one state for each output, in row-major order. The arguments must outlive it.
class Accumulator {
 public:
  Accumulator(Runner& runner, Station& station, const fold::FusedReductions& recipe);

  // Makes room for so many outputs, keeping the states that there are.
  absl::Status Reserve(int64_t outputs);

  // Folds the elements of `problem` into the outputs from `first` on. Those are either the next
  // ones that have no state yet, or all have one.
  absl::Status Take(std::span<const Array> inputs, const Problem& problem, int64_t first,
                    const Tuning& tuning);

  // The same for segments or groups, whose results have `shape`. `block` starts at `origin`, and
  // blocks come in row-major order.
  absl::Status TakeGrouped(std::span<const Array> inputs, const Problem& block,
                           std::span<const int64_t> origin, Shape shape, Grouping& grouping);

  // Joins a state, for all the outputs, to this one.
  absl::Status Absorb(const PackedState& packed);

  // Gives so many outputs the state of no elements.
  absl::Status Reset(int64_t outputs);

  // `results` has an array for each reduction. `count` is how many elements each output has taken.
  absl::Status Finish(std::span<const Array> results, int64_t count);

  // `into` has PackedSize bytes.
  absl::Status Pack(const StateHeader& header, const Array& into);

 private:
  // Copied to the device once for all the parts.
  absl::StatusOr<std::vector<Array>> Bring(std::span<const Array> inputs);

  Runner& runner_;
  Station& station_;
  const fold::FusedReductions& recipe_;
  std::vector<PartState> states_;
};

}  // namespace warpfold
