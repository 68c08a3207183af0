// `warpfold diff`: how far each tensor of one model is from that of the same name in another.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/models/model.h"
#include "client/cli/models/ranking.h"
#include "client/cpp/client.h"

namespace warpfold::cli {

// A complex element counts as two values, its parts.
struct TensorDifference {
  std::string name;
  std::array<DType, 2> dtypes = {};
  Shape shape;
  int64_t values = 0;
  int64_t changed = 0;     // Exact, whatever the types. NaN equals NaN, and -0 equals 0.
  int64_t non_finite = 0;  // Those of the changed values that are not finite on one side or both.

  // In f64, over the positions that are finite on both sides.
  double max_difference = 0;
  double relative_error = 0;     // The norm of the difference, over the norm of the first.
  std::optional<double> cosine;  // Absent if either side is all zeros.
};

struct Reshaped {
  std::string name;
  std::array<Shape, 2> shapes;
};

// `tensors` is in the order that the first model stores them, and the other lists go by name.
struct Comparison {
  // Whether the two have the same names, shapes and values. Their types may differ.
  bool Equal() const;

  std::vector<TensorDifference> tensors;
  std::array<std::vector<std::string>, 2> only_in;
  std::vector<Reshaped> reshaped;
  std::vector<Skipped> skipped;
  int64_t skipped_unequal = 0;  // Those of `skipped` that are not stored as the very same bytes.
};

// What --sort takes.
std::vector<SortColumn<TensorDifference>> ComparisonColumns();

absl::StatusOr<Comparison> Compare(const Client& client, const Model& first, const Model& second,
                                   const CallOptions& call);

}  // namespace warpfold::cli
