// Folds each run of an axis into a state of its own, with the work spread evenly however long they
// are.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "server/engine/runner.h"
#include "server/fold/fused_reductions.h"

namespace warpfold {

// i64 numbers that the host can read and write, within a budget. Copies share them.
class Words {
 public:
  Words() = default;
  static absl::StatusOr<Words> Allocate(Station& station, int64_t count);

  // Those of a dense i64 array that is aligned, and that no caller can change.
  static absl::StatusOr<Words> Of(Runner& runner, Station& station, const Array& array);

  std::span<int64_t> span() const { return words_; }
  Array array() const {
    return {DType::kI64, {{std::ssize(words_)}}, Place::OnHost(words_.data())};
  }

 private:
  explicit Words(const Array& on_host);

  std::span<int64_t> words_;
  std::shared_ptr<void> owner_;
};

// Segments or groups number `first` on, within one block. Runs explains the arrays.
struct Cut {
  int64_t first = 0;
  int64_t count = 0;
  int64_t longest = 0;  // No run has more positions.
  Words offsets;
  std::optional<Words> order;
  std::optional<Array> ids;  // In place of the other two.
};

int64_t LongestRun(std::span<const int64_t> offsets);

// `block` has elements, and reduces `axis` alone. `states` has a view for each field, in the
// block's shape but with `cut.count`, which is not 0, along that axis.
absl::Status FoldRuns(Runner& runner, const fold::Part& part, std::span<const Array> inputs,
                      const Problem& block, size_t axis, const Cut& cut,
                      std::span<const Array> states);

// The same all the way to results, for a recipe without tables.
absl::Status ReduceRuns(Runner& runner, const fold::FusedReductions& recipe,
                        std::span<const Array> inputs, const Problem& block, size_t axis,
                        const Cut& cut, std::span<const Array> results);

// As FoldRuns for a part with a table, where it adds to states. `tables` are the outputs of a Task,
// and their layout counts in whole tables.
absl::Status CollectRuns(Runner& runner, const fold::Part& part, std::span<const Array> inputs,
                         const Problem& block, size_t axis, const Cut& cut,
                         std::span<const Array> tables);

}  // namespace warpfold
