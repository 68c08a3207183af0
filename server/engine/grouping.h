// A request's segments or groups: checked once, and then cut to fit each block of the axis.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/request.h"
#include "server/engine/runner.h"
#include "server/engine/runs.h"

namespace warpfold {

// How many results the grouped axis has. `keys` is the type of the offsets or the ids.
absl::StatusOr<int64_t> GroupCount(const ReduceRequest& request, const TensorType& keys);

// For one thread at a time. The arguments must outlive it.
class Grouping {
 public:
  // Refuses falling offsets, and ids out of range. `keys` has passed GroupCount.
  static absl::StatusOr<Grouping> Open(Runner& runner, Station& station,
                                       const ReduceRequest& request, const Array& keys,
                                       size_t axis);

  size_t axis() const { return axis_; }

  // Whether the keys suit an axis that has turned out to have this extent.
  absl::Status CheckExtent(int64_t extent) const;

  // The runs within `extent` positions from `start`, which they count from.
  absl::StatusOr<Cut> CutAt(int64_t start, int64_t extent, bool may_scatter);

 private:
  Grouping(Runner& runner, Station& station, const ReduceRequest& request, size_t axis)
      : runner_(runner), station_(station), request_(request), axis_(axis) {}

  absl::Status OpenSegments(const Array& offsets);
  absl::Status OpenGroups(const Array& ids);
  absl::StatusOr<Array> Widened(const Array& keys);
  absl::StatusOr<int64_t> Ask(const Reduction& reduction, const std::vector<Array>& inputs);
  absl::StatusOr<std::string> KeyText(const Array& keys, int64_t position);
  absl::StatusOr<Cut> ClipSegments(int64_t start, int64_t extent) const;
  absl::StatusOr<Cut> SortGroups(const Array& ids);

  Runner& runner_;
  Station& station_;
  const ReduceRequest& request_;
  size_t axis_;
  Words offsets_;
  int64_t longest_segment_ = 0;
  Array ids_;  // Dense i32 or i64, where no caller can change them.
};

}  // namespace warpfold
