#include "server/engine/runs.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "common/status.h"

namespace warpfold {
namespace {

Runs::Kind KindOf(const Cut& cut) {
  return cut.ids ? Runs::kScattered : cut.order ? Runs::kSorted : Runs::kSegments;
}

std::vector<Array> ArraysOf(const Cut& cut) {
  std::vector<Array> arrays = {cut.ids ? *cut.ids : cut.offsets.array()};
  if (cut.order) arrays.push_back(cut.order->array());
  return arrays;
}

// An empty run is one piece too.
int64_t CountPieces(std::span<const int64_t> offsets) {
  int64_t pieces = 0;
  for (size_t k = 1; k < offsets.size(); ++k) {
    pieces += std::max<int64_t>(CeilDiv(offsets[k] - offsets[k - 1], Runs::kLongest), 1);
  }
  return pieces;
}

// The job's outputs have all of a cut's runs along `axis`. `runs` are those from `first_run` on.
absl::Status RunOver(Runner& runner, Job job, size_t axis, Runs runs,
                     std::span<const Array> cut_arrays, int64_t first_run = 0) {
  std::vector<Array> inputs(job.inputs.begin(), job.inputs.end());
  inputs.insert(inputs.end(), cut_arrays.begin(), cut_arrays.end());

  Layout one_run = job.outputs.front().layout;
  one_run.strides = StridesOf(one_run);
  one_run.shape[axis] = 1;
  runs.result_stride = one_run.strides[axis];
  one_run.offset += first_run * runs.result_stride;
  std::vector<Array> outputs(job.outputs.begin(), job.outputs.end());
  for (Array& output : outputs) output.layout = one_run;

  job.inputs = inputs;
  job.outputs = outputs;
  job.runs = runs;
  return runner.Run(std::move(job));
}

class RunFolder {
 public:
  // `last_merge` takes states to the outputs.
  RunFolder(Runner& runner, const fold::Part& part, const fold::Fold& last_merge, size_t axis,
            std::span<const Array> outputs)
      : runner_(runner),
        station_(*outputs.front().base.station),
        part_(part),
        last_merge_(last_merge),
        axis_(axis),
        outputs_(outputs) {}

  // Long runs are cut into pieces. The pieces' states are then elements, in runs that are shorter.
  absl::Status Fold(const fold::Fold& to_outputs, const fold::Fold& to_states,
                    std::span<const Array> inputs, const Problem& block, const Cut& cut) {
    if (cut.ids || cut.longest <= Runs::kLongest) {
      return Launch(to_outputs, inputs, block, cut, outputs_);
    }

    const int64_t count = CountPieces(cut.offsets.span());
    Cut pieces = {.count = count, .longest = Runs::kLongest, .order = cut.order};
    Cut regrouped = {.count = cut.count, .longest = CeilDiv(cut.longest, Runs::kLongest)};
    WF_ASSIGN_OR_RETURN(pieces.offsets, Words::Allocate(station_, count + 1));
    WF_ASSIGN_OR_RETURN(regrouped.offsets, Words::Allocate(station_, cut.count + 1));
    Split(cut.offsets.span(), pieces.offsets.span(), regrouped.offsets.span());

    Layout layout = {block.shape};
    layout.shape[axis_] = count;
    std::vector<Array> partials;
    for (const fold::Input& field : part_.fields()) {
      WF_ASSIGN_OR_RETURN(partials.emplace_back(),
                          Array::Allocate(station_, Pool::kWorking, field.dtype, layout));
    }
    WF_RETURN_IF_ERROR(Launch(to_states, inputs, block, pieces, partials));
    WF_ASSIGN_OR_RETURN(const Problem merge,
                        MakeProblem(std::vector{TensorType{partials[0].dtype, layout}},
                                    {.axes = {{static_cast<int64_t>(axis_)}}}));
    return Fold(last_merge_, part_.merge, partials, merge, regrouped);
  }

 private:
  // Gives the offsets of the pieces, and the number of each run's first piece.
  static void Split(std::span<const int64_t> runs, std::span<int64_t> pieces,
                    std::span<int64_t> firsts) {
    int64_t piece = 0;
    for (size_t k = 0; k + 1 < runs.size(); ++k) {
      firsts[k] = piece;
      pieces[piece++] = runs[k];
      for (int64_t at = runs[k] + Runs::kLongest; at < runs[k + 1]; at += Runs::kLongest)
        pieces[piece++] = at;
    }
    firsts.back() = piece;
    pieces.back() = runs.back();
  }

  absl::Status Launch(const fold::Fold& fold, std::span<const Array> inputs, const Problem& block,
                      const Cut& cut, std::span<const Array> states) {
    const std::span<const int64_t> offsets = cut.offsets.span();
    const Runs runs = {.kind = KindOf(cut),
                       .count = cut.count,
                       .covered = cut.ids ? block.length : offsets.back() - offsets.front(),
                       .longest = cut.longest,
                       .id_type = cut.ids ? cut.ids->dtype : DType::kI64};
    return RunOver(runner_, {fold, inputs, states, block}, axis_, runs, ArraysOf(cut));
  }

  Runner& runner_;
  Station& station_;
  const fold::Part& part_;
  const fold::Fold& last_merge_;
  const size_t axis_;
  const std::span<const Array> outputs_;
};

}  // namespace

Words::Words(const Array& on_host)
    : words_(std::bit_cast<int64_t*>(on_host.first().address), on_host.layout.shape[0]),
      owner_(on_host.block) {}

absl::StatusOr<Words> Words::Allocate(Station& station, int64_t count) {
  if (station.device().reads_host_memory()) {
    WF_ASSIGN_OR_RETURN(const Array array,
                        Array::Allocate(station, Pool::kWorking, DType::kI64, {{count}}));
    return Words(array);
  }
  Charge charge(station.host().buffers());
  WF_RETURN_IF_ERROR(charge.Resize(count * SizeOf(DType::kI64)));
  const auto owner =
      std::make_shared<std::pair<Charge, std::vector<int64_t>>>(std::move(charge), count);
  Words words;
  words.words_ = owner->second;
  words.owner_ = owner;
  return words;
}

absl::StatusOr<Words> Words::Of(Runner& runner, Station& station, const Array& array) {
  const Station* home = array.base.station;
  if (home == nullptr || home->device().reads_host_memory()) return Words(array);
  WF_ASSIGN_OR_RETURN(Words words, Allocate(station, array.layout.shape[0]));
  WF_RETURN_IF_ERROR(runner.Move(array.first(), words.array().base, array.bytes()));
  return words;
}

int64_t LongestRun(std::span<const int64_t> offsets) {
  int64_t longest = 0;
  for (size_t k = 1; k < offsets.size(); ++k)
    longest = std::max(longest, offsets[k] - offsets[k - 1]);
  return longest;
}

absl::Status FoldRuns(Runner& runner, const fold::Part& part, std::span<const Array> inputs,
                      const Problem& block, size_t axis, const Cut& cut,
                      std::span<const Array> states) {
  return RunFolder(runner, part, part.merge, axis, states)
      .Fold(part.accumulate, part.accumulate, inputs, block, cut);
}

absl::Status ReduceRuns(Runner& runner, const fold::FusedReductions& recipe,
                        std::span<const Array> inputs, const Problem& block, size_t axis,
                        const Cut& cut, std::span<const Array> results) {
  const fold::Part& part = recipe.parts().front();
  return RunFolder(runner, part, part.finish, axis, results)
      .Fold(recipe.whole(), part.accumulate, inputs, block, cut);
}

// Pieces would need a table each. Instead a run with a large share of the work has a task to
// itself, which a device spreads as it does any long row.
absl::Status CollectRuns(Runner& runner, const fold::Part& part, std::span<const Array> inputs,
                         const Problem& block, size_t axis, const Cut& cut,
                         std::span<const Array> tables) {
  constexpr int64_t kMostLongRuns = 256;
  std::vector<Array> arrays = ArraysOf(cut);
  for (Array& array : arrays) {
    WF_ASSIGN_OR_RETURN(array, runner.Bring(*tables.front().base.station, array));
  }
  const std::span<const int64_t> offsets = cut.offsets.span();
  const int64_t most = std::max(Runs::kLongest, (offsets.back() - offsets.front()) / kMostLongRuns);
  const auto is_long = [&](int64_t run) { return offsets[run + 1] - offsets[run] > most; };
  const Job job = {part.accumulate, inputs, tables, block, {}, {}, part.table};

  for (int64_t first = 0, end = 1; first < cut.count; first = end++) {
    while (end < cut.count && !is_long(first) && !is_long(end)) ++end;
    const Runs runs = {.kind = KindOf(cut),
                       .count = end - first,
                       .covered = offsets[end] - offsets[first],
                       .longest = LongestRun(offsets.subspan(first, end - first + 1))};
    arrays.front().layout = {{runs.count + 1}, {}, first};
    if (runs.covered > 0) WF_RETURN_IF_ERROR(RunOver(runner, job, axis, runs, arrays, first));
  }
  return absl::OkStatus();
}

}  // namespace warpfold
