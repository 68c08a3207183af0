#include "server/fold/part.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

#include "common/status.h"
#include "server/fold/catalogue/catalogue.h"
#include "server/fold/fusion.h"
#include "server/fold/selection_fold.h"
#include "server/fold/upgrade.h"

namespace warpfold::fold {
namespace {

// All reductions without a table share a state. So do topk and argtopk of the same elements, and
// their sketches. ParamPattern must tell apart any values of params that get different answers
// here.
bool ShareState(const Reduction& a, const Reduction& b) {
  if (!TableOf(a) && !TableOf(b)) return true;
  const auto selection = [](const Reduction& r) {
    return std::tie(r.k, r.smallest, r.relative_error, r.map, r.where, r.skip_nan, r.params);
  };
  const auto sign = [](const auto& param) { return std::signbit(ToDouble(param.second)); };
  return (a.k || a.relative_error) && selection(a) == selection(b) &&
         std::ranges::equal(a.params, b.params, {}, sign, sign);  // 0 and -0 are equal, but differ.
}

absl::StatusOr<Part> MakePart(const Fold& fold, const Reduction& first, size_t position,
                              std::span<const DType> inputs) {
  const std::optional<Table> table = TableOf(first);
  if (!table || table->kind != Table::kHistogram) {
    Part part = Part::Plain(fold);
    part.table = table;
    if (part.selects()) part.as_fold = SelectionAsFold(part.accumulate, table->width);
    if (table && table->kind == Table::kQuantiles) part.edges = ShareWords(first);
    return part;
  }

  FixedPoint sums;
  if (!first.weights.empty()) {
    WF_ASSIGN_OR_RETURN(const DType weights, TypeOfExpression(first.weights, first, inputs));
    sums = FixedPointFor(weights);
  }
  // Plain counts are joined and finished as an i64 sum.
  const DType result = fold.outputs()[0].dtype;
  const std::array sum = {Reduction{.op = "sum", .out_dtype = result}};
  WF_ASSIGN_OR_RETURN(const Fold counts, sums.words > 0 ? WeightedCounts(sums, result, position)
                                                        : Fuse(sum, std::array{DType::kI64}));
  Part part = Part::Plain(counts);
  part.accumulate = fold.Unfinished();
  // The task takes the state's arrays, and then the edges.
  if (sums.words > 0) part.accumulate = part.accumulate.WithOutputs(part.fields().size() + 1);
  part.table = table;
  part.table->sums = sums;
  WF_ASSIGN_OR_RETURN(const DType values, TypeOfExpression(first.map, first, inputs));
  WF_ASSIGN_OR_RETURN(part.edges, EdgesOf(first, values));
  part.table->fits_f32 = HistogramFitsF32(values, part.edges);
  return part;
}

// The reductions describe an element alike, so the first stands for all. Its `if_empty` would add a
// field that counts.
absl::StatusOr<Part> MakeSketchPart(std::vector<Reduction> reductions, std::vector<size_t> group,
                                    std::span<const DType> inputs, bool grouped) {
  WF_ASSIGN_OR_RETURN(SketchSpec spec, SketchSpec::Of(reductions, group, inputs, grouped));
  Reduction& first = reductions[group.front()];
  first.if_empty.reset();
  WF_ASSIGN_OR_RETURN(const Fold fold, FuseSome(reductions, {group.data(), 1}, inputs, grouped));
  Part part = Part::Plain(fold);
  part.table = TableOf(first);
  part.table->sketch = group.front();
  part.sketch = std::move(spec);
  part.results = std::move(group);
  return part;
}

}  // namespace

Part Part::Plain(const Fold& fold) {
  Part part = {fold.Unfinished(), fold.Joining(), fold.Merging().Unfinished(), fold.Merging()};
  part.results.resize(fold.outputs().size());
  std::iota(part.results.begin(), part.results.end(), 0);
  return part;
}

// A table's state does not come from an accumulator.
void Part::FindUpgrades(std::span<const Reduction> reductions, std::span<const DType> inputs,
                        bool grouped) {
  if (table) return;
  const auto as_of = [&](int revision) {
    return OpenFoldOf(reductions, results, inputs, grouped, revision);
  };
  for (int revision = 1; revision < kRevision; ++revision) {
    absl::StatusOr<OpenFold> older = as_of(revision);
    if (!older.ok()) continue;  // It refused these reductions, so it stored no state of them.
    if (std::optional<Fold> fold = Upgrade(*std::move(older), *as_of(kRevision))) {
      upgrades.emplace(revision, *std::move(fold));
    }
  }
}

absl::StatusOr<std::vector<Part>> Part::Split(std::span<const Reduction> reductions,
                                              std::span<const DType> inputs, bool grouped) {
  std::vector<std::vector<size_t>> groups;
  for (size_t k = 0; k < reductions.size(); ++k) {
    auto group = std::ranges::find_if(groups, [&](const std::vector<size_t>& members) {
      return ShareState(reductions[members.front()], reductions[k]);
    });
    if (group == groups.end())
      group = groups.emplace(TableOf(reductions[k]) ? groups.end() : groups.begin());
    group->push_back(k);
  }

  std::vector<Part> parts;
  for (std::vector<size_t>& group : groups) {
    if (reductions[group.front()].relative_error) {
      WF_ASSIGN_OR_RETURN(Part part, MakeSketchPart({reductions.begin(), reductions.end()},
                                                    std::move(group), inputs, grouped));
      parts.push_back(std::move(part));
      continue;
    }
    WF_ASSIGN_OR_RETURN(const Fold fold, FuseSome(reductions, group, inputs, grouped));
    WF_ASSIGN_OR_RETURN(Part part,
                        MakePart(fold, reductions[group.front()], group.front(), inputs));
    part.results = std::move(group);
    part.FindUpgrades(reductions, inputs, grouped);
    parts.push_back(std::move(part));
  }
  return parts;
}

}  // namespace warpfold::fold
