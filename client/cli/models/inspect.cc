#include "client/cli/models/inspect.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "client/cli/models/sweep.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::cli {
namespace {

constexpr int64_t kBins = std::tuple_size_v<Magnitudes>;

// The order of SpecFor's reductions.
enum Position : size_t { kFiniteCount, kZeros, kMin, kMax, kMean, kStd, kHistogram };

ReduceSpec SpecFor(DType dtype) {
  const std::string finite = "isfinite(x)";
  // The moments of integers are exact without it, even past 2^53.
  const std::string widen = IsFloat(dtype) ? "f64(x)" : "";
  const Scalar unused = int64_t{0};  // Without it, the extremes of no elements are an error.
  return {.reductions = {
              {.op = "count", .where = finite},
              {.op = "count_zero"},
              {.op = "min", .where = finite, .if_empty = unused},
              {.op = "max", .where = finite, .if_empty = unused},
              {.op = "mean", .map = widen, .where = finite},
              {.op = "std", .map = widen, .where = finite},
              {.op = "histogram",
               .map = dtype == DType::kF64 ? "log2(abs(x))" : "log2(abs(f32(x)))",
               .bins = kBins,
               .range = {kLowestPower - 0.5, kLowestPower + kBins - 0.5}},
          }};
}

absl::Status Fill(const Reply& reply, TensorSummary& summary) {
  const auto at = [&](Position position) { return ScalarOf(reply.results[position]); };
  WF_ASSIGN_OR_RETURN(const auto counts, ToVector<int64_t>(reply.results[kHistogram].tensor));
  const int64_t below = counts.at(kBins);
  const int64_t above = counts.at(kBins + 1);
  const auto finite = std::get<int64_t>(at(kFiniteCount));
  summary.nan = counts.at(kBins + 2);
  summary.inf = summary.values - finite - summary.nan;
  summary.zeros = std::get<int64_t>(at(kZeros));
  if (finite > 0) summary.finite = {at(kMin), at(kMax), ToDouble(at(kMean)), ToDouble(at(kStd))};

  std::copy_n(counts.begin(), kBins, summary.magnitudes.begin());
  summary.magnitudes.front() += below - summary.zeros;
  summary.magnitudes.back() += above - summary.inf;
  return absl::OkStatus();
}

// A column of the finite values. Tensors without any go last.
template <typename Score>
SortColumn<TensorSummary> FiniteColumn(const char* name, Score score) {
  return {name, [score](const TensorSummary& tensor) {
            return tensor.finite ? score(*tensor.finite) : -std::numeric_limits<double>::infinity();
          }};
}

}  // namespace

double TensorSummary::Outlier() const {
  if (!finite || finite->std == 0) return 0;
  // Dividing first keeps the greatest values of f64 from overflowing.
  const double mean = finite->mean / finite->std;
  return std::max(ToDouble(finite->max) / finite->std - mean,
                  mean - ToDouble(finite->min) / finite->std);
}

std::vector<SortColumn<TensorSummary>> InspectionColumns() {
  using Finite = TensorSummary::Finite;
  return {{"size", &TensorSummary::values},
          {"nan", &TensorSummary::nan},
          {"inf", &TensorSummary::inf},
          {"zeros", [](const TensorSummary& tensor) { return Share(tensor.zeros, tensor.values); }},
          FiniteColumn("min", [](const Finite& finite) { return -ToDouble(finite.min); }),
          FiniteColumn("max", [](const Finite& finite) { return ToDouble(finite.max); }),
          FiniteColumn("mean", [](const Finite& finite) { return finite.mean; }),
          FiniteColumn("std", [](const Finite& finite) { return finite.std; }),
          {"outlier", &TensorSummary::Outlier}};
}

absl::StatusOr<Inspection> Inspect(const Client& client, const Model& model,
                                   const CallOptions& call) {
  std::vector<TensorSummary> summaries(model.tensors.size());
  std::vector<absl::Status> unreadable(model.tensors.size());
  const auto handle = [&](size_t first, size_t end, const CallOptions& watched) -> absl::Status {
    std::vector<Job> jobs;
    for (size_t k = first; k < end; ++k) {
      const std::string& name = model.tensors[k].key;
      WF_ASSIGN_OR_RETURN(const Contents contents, model.tensors[k].read());
      unreadable[k] = contents.unreadable;
      if (!contents.unreadable.ok()) continue;
      const Array& array = contents.array;
      const Array values = Flatten(AsReal(array));
      summaries[k] = {name, array.dtype, array.layout.shape, values.layout.shape.front()};
      jobs.push_back({k, name, {values}, SpecFor(values.dtype)});
    }
    WF_ASSIGN_OR_RETURN(const std::vector<Reply> replies, RunJobs(client, jobs, watched));
    for (size_t k = 0; k < jobs.size(); ++k) {
      WF_RETURN_IF_ERROR(Fill(replies[k], summaries[jobs[k].item]));
    }
    return absl::OkStatus();
  };
  WF_RETURN_IF_ERROR(Sweep(ItemsOf(model.tensors), call, handle));

  Inspection inspection;
  for (size_t k = 0; k < summaries.size(); ++k) {
    if (unreadable[k].ok()) {
      inspection.tensors.push_back(std::move(summaries[k]));
    } else {
      inspection.skipped.push_back({model.tensors[k].key, std::string(unreadable[k].message())});
    }
  }
  SortByName(inspection.skipped);
  return inspection;
}

absl::Status CheckFinite(const Inspection& inspection) {
  if (inspection.tensors.empty()) {
    return absl::FailedPreconditionError("nothing was checked, since every tensor was skipped");
  }
  const auto bad = [](const TensorSummary& tensor) { return tensor.nan + tensor.inf > 0; };
  const auto first = std::ranges::find_if(inspection.tensors, bad);
  if (first == inspection.tensors.end()) return absl::OkStatus();
  const int64_t others = std::ranges::count_if(inspection.tensors, bad) - 1;
  return absl::FailedPreconditionError(
      absl::StrCat("some values are not finite, in ", Quoted(first->name),
                   others == 0 ? "" : absl::StrCat(" and ", others, " more")));
}

}  // namespace warpfold::cli
