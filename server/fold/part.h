// Some of a request's reductions that share their state and their kernels: all those that are plain
// folds, or those that read one table.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/spec.h"
#include "server/fold/catalogue/table.h"
#include "server/fold/fold.h"

namespace warpfold::fold {

struct Part {
  // All of a fold that has no tables.
  static Part Plain(const Fold& fold);

  // The plain part comes first, and then the tables in the order of their first reductions. Stored
  // states have their fields in that order. The arguments are those of Fuse.
  static absl::StatusOr<std::vector<Part>> Split(std::span<const Reduction> reductions,
                                                 std::span<const DType> inputs, bool grouped);

  // Elements that each field has for one output.
  int64_t width() const { return table ? table->width : 1; }
  bool selects() const { return table && table->kind == Table::kSelection; }

  // A field's array is one of these inputs.
  std::span<const Input> fields() const { return finish.inputs(); }

  Fold accumulate;  // Elements to a state, or to a table's entries.
  Fold join;        // Two states to one, element by element.
  Fold merge;       // States to a state. For a selection, the entries of another to entries.
  Fold finish;      // A state to results, element by element.

  std::vector<size_t> results;  // The positions of its reductions in the request.
  std::optional<Table> table;
  std::vector<double> edges;
};

}  // namespace warpfold::fold
