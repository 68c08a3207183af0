#include "client/cli/request/quantiles.h"

#include <algorithm>

#include "client/cli/request/flag_values.h"
#include "client/cli/usage.h"
#include "client/cpp/quantiles.h"
#include "common/status.h"

namespace warpfold::cli {
namespace {

bool IsHistogram(const Reduction& reduction) { return reduction.op == "histogram"; }

absl::StatusOr<std::vector<double>> CheckedShares(const ReduceFlags& flags,
                                                  const ReduceSpec& spec) {
  if (std::ranges::none_of(spec.reductions, IsHistogram)) {
    return Invalid("it needs the operation histogram");
  }
  if (flags.store || flags.partial) {
    return Invalid("it needs the counts, which --store and --partial do not give");
  }
  const auto converted = [](const Reduction& one) { return IsHistogram(one) && one.out_dtype; };
  if (std::ranges::any_of(spec.reductions, converted)) {
    return Invalid("quantiles are f64; leave out --out-dtype");
  }
  WF_ASSIGN_OR_RETURN(std::vector<double> shares, ParseReals(*flags.quantiles));
  for (const double share : shares) {
    if (share >= 0 && share <= 1) continue;
    return Invalid(share, " is not from 0 to 1");
  }
  return shares;
}

}  // namespace

absl::StatusOr<std::vector<double>> ParseShares(const ReduceFlags& flags, const ReduceSpec& spec) {
  if (!flags.quantiles) return std::vector<double>();
  return Usage("--quantiles", CheckedShares(flags, spec));
}

absl::Status ReplaceHistograms(const ReduceSpec& spec, const std::vector<double>& shares,
                               std::vector<Result>& results) {
  for (size_t k = 0; k < results.size(); ++k) {
    const Reduction& reduction = spec.reductions[k];
    if (!IsHistogram(reduction)) continue;
    WF_ASSIGN_OR_RETURN(results[k].tensor, Quantiles(results[k].tensor, reduction, shares));
    if (reduction.label.empty()) results[k].label = "quantiles";
  }
  return absl::OkStatus();
}

}  // namespace warpfold::cli
