// Reductions of a request that share one state and one set of kernels: either all those without a
// table, or those that read the same table.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/spec.h"
#include "server/fold/catalogue/table.h"
#include "server/fold/fold.h"
#include "server/fold/sketch/sketch_spec.h"

namespace warpfold::fold {

// Rises with each release that changes the fields of some accumulator. Stored states record it.
inline constexpr int kRevision = 2;

struct Part {
  // The only part of a request that has no tables.
  static Part Plain(const Fold& fold);

  // The plain part comes first, and then the tables in the order of their first reductions. Stored
  // states have their fields in that order. Fuse must have accepted the same arguments.
  static absl::StatusOr<std::vector<Part>> Split(std::span<const Reduction> reductions,
                                                 std::span<const DType> inputs, bool grouped);

  // Fills `upgrades`. The arguments are those of the whole request.
  void FindUpgrades(std::span<const Reduction> reductions, std::span<const DType> inputs,
                    bool grouped);

  // How many elements each field has for one output.
  int64_t width() const { return table ? table->width : 1; }
  bool selects() const { return table && table->kind == Table::kSelection; }

  // The state is stored as one array for each of these. A sketch has none.
  std::span<const Input> fields() const {
    return sketch ? std::span<const Input>() : finish.inputs();
  }

  Fold accumulate;  // Elements to a state, or to a table's entries.
  Fold join;        // Two states to one, element by element.
  Fold merge;       // States to a state. For a selection, another's entries to entries to insert.
  Fold finish;      // A state to results, element by element.

  // For some selections, a fold that makes a whole table. See selection_fold.h.
  std::optional<Fold> as_fold;

  // For each earlier revision whose state has other fields: the fold from those to today's, element
  // by element, with the strides of operand 0. One with no outputs means that none exists.
  std::map<int, Fold> upgrades;

  std::vector<size_t> results;  // The positions of its reductions in the request.
  std::optional<Table> table;
  std::optional<SketchSpec> sketch;  // If it is set, `accumulate` is the only fold in use.
  std::vector<uint64_t> edges;  // A histogram's, or a quantile's shares, as its kernel reads them.
};

}  // namespace warpfold::fold
