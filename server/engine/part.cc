#include "server/engine/part.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "server/fold/catalogue.h"
#include "server/fold/fusion.h"

namespace warpfold {
namespace {

// topk and argtopk of the same elements are two readings of one table.
bool ShareState(const Reduction& a, const Reduction& b) {
  if (!AddedExtent(a) && !AddedExtent(b)) return true;
  const auto selection = [](const Reduction& r) {
    return std::tie(r.k, r.smallest, r.map, r.where, r.skip_nan, r.params);
  };
  return a.k && selection(a) == selection(b);
}

Part PlainPart(const fold::Fold& fold) {
  return {fold.Unfinished(), fold.Joining(), fold.Merging().Unfinished(), fold.Merging()};
}

// The fold of a whole request is within the limits, so these smaller ones cannot fail.
Part MakePart(std::span<const Reduction> reductions, std::span<const DType> inputs) {
  const Reduction& first = reductions.front();
  const fold::Fold fold = fold::Fuse(reductions, inputs).value();
  const std::optional<fold::Table> table = fold::TableOf(first);
  if (!table || table->kind == fold::Table::kSelection) {
    Part part = PlainPart(fold);
    part.table = table;
    return part;
  }

  // Counts join and finish as sums do, and a maximum has the type of the mapped elements.
  const std::array sum = {Reduction{.op = "sum", .out_dtype = first.out_dtype}};
  const std::array max = {Reduction{.op = "max", .map = first.map, .params = first.params}};
  Part part = PlainPart(fold::Fuse(sum, std::array{DType::kI64}).value());
  part.accumulate = fold.Unfinished();
  part.table = table;
  part.edges = fold::EdgesOf(first, fold::Fuse(max, inputs).value().outputs()[0].dtype);
  return part;
}

}  // namespace

std::vector<Part> Part::Split(const fold::Fold& whole, std::span<const Reduction> reductions) {
  std::vector<std::vector<size_t>> groups;
  for (size_t k = 0; k < reductions.size(); ++k) {
    auto group = std::ranges::find_if(groups, [&](const std::vector<size_t>& members) {
      return ShareState(reductions[members.front()], reductions[k]);
    });
    if (group == groups.end())
      group = groups.emplace(AddedExtent(reductions[k]) ? groups.end() : groups.begin());
    group->push_back(k);
  }

  std::vector<DType> inputs;
  for (const fold::Input& input : whole.inputs()) inputs.push_back(input.dtype);
  std::vector<Part> parts;
  for (std::vector<size_t>& group : groups) {
    std::vector<Reduction> members(group.size());
    std::ranges::transform(group, members.begin(), [&](size_t k) { return reductions[k]; });
    const bool all_plain = groups.size() == 1 && !AddedExtent(members.front());
    parts.emplace_back(all_plain ? PlainPart(whole) : MakePart(members, inputs)).results =
        std::move(group);
  }
  return parts;
}

}  // namespace warpfold
