// The state of one part of a recipe, in a device's memory.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "server/engine/runner.h"
#include "server/engine/runs.h"
#include "server/fold/part.h"

namespace warpfold {

// Methods without a comment are those of Accumulator. The arguments must outlive it.
class PartState {
 public:
  using Fields = std::vector<Array>;

  PartState(Runner& runner, Station& station, const fold::Part& part)
      : runner_(runner), station_(station), part_(part) {}

  absl::Status Reserve(int64_t outputs);
  absl::Status Take(std::span<const Array> inputs, const Problem& problem, int64_t first,
                    const Tuning& tuning);
  absl::Status Absorb(const Fields& others, int64_t outputs);
  absl::Status Reset(int64_t outputs);

  // Gives the identity to those of so many outputs that have no state yet.
  absl::Status Extend(int64_t outputs);

  // Folds a block's runs into the outputs that `reached` picks out of so many.
  absl::Status TakeRuns(std::span<const Array> inputs, const Problem& block, size_t axis,
                        const Cut& cut, const Layout& reached, int64_t outputs);

  // `results` are those of the whole request.
  absl::Status Finish(std::span<const Array> results, int64_t count);

  const fold::Part& part() const { return part_; }

  // As far as they hold a state.
  Fields fields() const;

 private:
  absl::StatusOr<Fields> Allocate(int64_t outputs) const;
  absl::Status ReserveScratch(int64_t outputs);
  absl::StatusOr<Fields> TablesAt(const Layout& layout);
  absl::Status Collect(const fold::Fold& entries, std::span<const Array> inputs,
                       const Problem& problem, int64_t first);
  absl::Status Join(const Layout& layout, const Fields& others);

  Runner& runner_;
  Station& station_;
  const fold::Part& part_;
  Fields fields_;
  Fields scratch_;
  std::optional<Array> edges_;
  int64_t filled_ = 0;  // Outputs that have a state.
};

}  // namespace warpfold
