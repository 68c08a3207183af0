// Operations whose state is an array for each output. Their fold only describes one element, in two
// fields, and a kernel of another family collects those.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "common/spec.h"

namespace warpfold::fold {

inline constexpr int64_t kMaxSelected = 1024;

struct Table {
  enum Kind {
    // The fields are a u64 key and a u64 tag. The state is the `width` greatest such pairs,
    // falling,
    // in an array for each field. No two tags are equal, and a pair of zeros stands for none.
    kSelection,

    // The fields are an f64 value and a u8 that is 0 if it was filtered out. The state is `width`
    // i64 counts, as in the result.
    kHistogram,
  };

  Kind kind = kSelection;
  int64_t width = 0;

  int64_t bins() const { return width - kOutsideBins; }
};

absl::Status CheckSelection(const Reduction& reduction);
absl::Status CheckHistogram(const Reduction& reduction);

// Of a histogram that has passed that check. As in NumPy, even edges are rounded to `values`, the
// type of the elements, if that is f32 or f16, and are refused if two then fall together.
absl::StatusOr<std::vector<double>> EdgesOf(const Reduction& histogram, DType values);

}  // namespace warpfold::fold
