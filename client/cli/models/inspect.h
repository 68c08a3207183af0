// `warpfold inspect`: the statistics of each tensor of a model, from one request for each.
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

// How many finite, nonzero values have each nearest power of two, from 2^kLowestPower up. The two
// ends also count what lies beyond them. Bins on this scale need no first pass to find their range.
inline constexpr int kLowestPower = -40;
using Magnitudes = std::array<int64_t, 64>;

// A complex element counts as two values, its parts.
struct TensorSummary {
  struct Finite {
    Scalar min;
    Scalar max;
    double mean = 0;
    double std = 0;  // With the divisor n.
  };

  // How many standard deviations lie between the mean and the value that is furthest from it.
  double Outlier() const;

  std::string name;
  DType dtype = DType::kF32;
  Shape shape;
  int64_t values = 0;
  int64_t nan = 0;
  int64_t inf = 0;
  int64_t zeros = 0;
  std::optional<Finite> finite;  // Of the finite values, if there are any.
  Magnitudes magnitudes = {};
};

struct Inspection {
  std::vector<TensorSummary> tensors;
  std::vector<Skipped> skipped;
};

// What --sort takes.
std::vector<SortColumn<TensorSummary>> InspectionColumns();

// The tensors are in the order that they are stored, and those skipped in the order of their names.
absl::StatusOr<Inspection> Inspect(const Client& client, const Model& model,
                                   const CallOptions& call);

// Fails, and names the first such tensor, if any value is not finite. Fails too if none was read.
absl::Status CheckFinite(const Inspection& inspection);

}  // namespace warpfold::cli
