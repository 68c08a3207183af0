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

// An empty run is one piece too.
int64_t CountPieces(std::span<const int64_t> offsets) {
  int64_t pieces = 0;
  for (size_t k = 1; k < offsets.size(); ++k) {
    pieces += std::max<int64_t>(CeilDiv(offsets[k] - offsets[k - 1], Runs::kLongest), 1);
  }
  return pieces;
}

class RunFolder {
 public:
  RunFolder(Runner& runner, Station& station, const Part& part, size_t axis)
      : runner_(runner), station_(station), part_(part), axis_(axis) {}

  // Long runs are cut into pieces. The pieces' states are then elements, in runs that are shorter.
  absl::Status Fold(const fold::Fold& fold, std::span<const Array> inputs, const Problem& block,
                    const Cut& cut, std::span<const Array> states) {
    const int64_t count = cut.ids ? cut.count : CountPieces(cut.offsets.span());
    if (count == cut.count) return Launch(fold, inputs, block, cut, states);

    Cut pieces = {.count = count, .order = cut.order};
    Cut regrouped = {.count = cut.count};
    WF_ASSIGN_OR_RETURN(pieces.offsets, Words::Allocate(station_, count + 1));
    WF_ASSIGN_OR_RETURN(regrouped.offsets, Words::Allocate(station_, cut.count + 1));
    Split(cut.offsets.span(), pieces.offsets.span(), regrouped.offsets.span());

    Layout layout = {block.shape};
    layout.shape[axis_] = count;
    std::vector<Array> partials;
    for (const Array& state : states) {
      WF_ASSIGN_OR_RETURN(partials.emplace_back(),
                          Array::Allocate(station_, Pool::kWorking, state.dtype, layout));
    }
    WF_RETURN_IF_ERROR(Launch(fold, inputs, block, pieces, partials));
    WF_ASSIGN_OR_RETURN(const Problem merge,
                        MakeProblem(std::vector{TensorType{partials[0].dtype, layout}},
                                    {.axes = {{static_cast<int64_t>(axis_)}}}));
    return Fold(part_.merge, partials, merge, regrouped, states);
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
    std::vector<Array> arrays(inputs.begin(), inputs.end());
    arrays.push_back(cut.ids ? *cut.ids : cut.offsets.array());
    if (cut.order) arrays.push_back(cut.order->array());

    Layout first_run = states.front().layout;
    first_run.strides = StridesOf(first_run);
    first_run.shape[axis_] = 1;
    std::vector<Array> outputs(states.begin(), states.end());
    for (Array& output : outputs) output.layout = first_run;

    const std::span<const int64_t> offsets = cut.offsets.span();
    const Runs runs = {.kind = KindOf(cut),
                       .count = cut.count,
                       .covered = cut.ids ? block.length : offsets.back() - offsets.front(),
                       .result_stride = first_run.strides[axis_],
                       .id_type = cut.ids ? cut.ids->dtype : DType::kI64};
    return runner_.Run(
        {.fold = fold, .inputs = arrays, .outputs = outputs, .problem = block, .runs = runs});
  }

  Runner& runner_;
  Station& station_;
  const Part& part_;
  const size_t axis_;
};

}  // namespace

Words::Words(const Array& on_host)
    : words_(std::bit_cast<int64_t*>(on_host.base.address), on_host.layout.shape[0]),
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
  if (station.device().reads_host_memory()) return Words(array);
  WF_ASSIGN_OR_RETURN(const Words words, Allocate(station, array.layout.shape[0]));
  WF_RETURN_IF_ERROR(runner.Move(array.base, words.array().base, array.bytes()));
  return words;
}

absl::Status FoldRuns(Runner& runner, const Part& part, std::span<const Array> inputs,
                      const Problem& block, size_t axis, const Cut& cut,
                      std::span<const Array> states) {
  return RunFolder(runner, *states.front().base.station, part, axis)
      .Fold(part.accumulate, inputs, block, cut, states);
}

}  // namespace warpfold
