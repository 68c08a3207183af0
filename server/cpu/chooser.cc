#include "server/cpu/chooser.h"

#include <algorithm>
#include <cstdlib>

namespace warpfold::cpu {
namespace {

// The same on every CPU, so that results are too. LLVM splits vectors that a CPU lacks.
constexpr int kVectorBytes = 32;

constexpr int64_t kWorthBaking = 1024;  // Rows that repay a kernel made for their width.
constexpr int64_t kLongRow = 128;       // Vectors in a row, of which the largest tiles leave few.
constexpr int64_t kShortRow = 64;       // Vectors in a row that gains from a tile that fits it,
constexpr int64_t kWorthFitting = 1 << 23;  // and the elements that repay such a kernel.

constexpr int kColumnStreams = 8;
constexpr int kRowStreams = 4;
constexpr int64_t kStreamVectors = 128;  // Parts of a row pay only if each is a page or more.
constexpr size_t kHeavyFold = 100;  // Nodes. Only such a fold gains from long tiles of columns.

int NarrowestInput(const fold::Fold& fold) {
  int bytes = kVectorBytes;
  for (const fold::Input& input : fold.inputs())
    bytes = std::min(bytes, SizeOf(PartOf(input.dtype)));
  return bytes;
}

Access AccessOf(Form form, const Loop& across, const Loop& along, int operand) {
  const int64_t stride = (form == Form::kRows ? along : across).strides[operand];
  if (stride == 0) return Access::kBroadcast;
  if (stride == 1) return Access::kContiguous;
  if (stride == 2 && form != Form::kShortRows) return Access::kAlternate;
  const bool packed =
      form == Form::kShortRows && stride == along.extent && along.strides[operand] == 1;
  return packed ? Access::kInterleaved : Access::kStrided;
}

}  // namespace

int LanesFor(const fold::Fold& fold) {
  return kVectorBytes / (fold.sprawling() ? 8 : std::max(NarrowestInput(fold), 2));
}

Chooser::Chooser(const Task& task)
    : plan_(task.plan),
      fold_(task.fold),
      lanes_(LanesFor(fold_)),
      tile_(fold_.AffordableTile(NarrowestInput(fold_) <= 2 ? 16 : 8)) {}

Choice Chooser::Cheapest() const {
  constexpr size_t kCandidates = 3;
  Choice best;
  for (size_t k = 1; k <= std::min(kCandidates, plan_.kept.size()); ++k) {
    for (size_t r = 1; r <= std::min(kCandidates, plan_.reduced.size()); ++r) {
      for (const Form form : {Form::kColumns, Form::kRows, Form::kShortRows, Form::kThinColumns}) {
        Choice choice = {form, plan_.kept.size() - k, plan_.reduced.size() - r};
        const std::optional<double> cost =
            Cost(form, plan_.kept[choice.across], plan_.reduced[choice.along]);
        choice.cost = cost.value_or(choice.cost);
        if (choice.cost < best.cost) best = choice;
      }
    }
  }
  return best;
}

Variant Chooser::VariantOf(Form form, const Loop& across, const Loop& along) const {
  Variant variant = {form, lanes_, tile_};
  // Joining and finishing states have no depth, and are large enough without a tile's copies.
  if (form == Form::kShortRows || along.extent == 1) variant.tile = static_cast<int>(along.extent);
  for (int k = 0; k < plan_.inputs; ++k) variant.access[k] = AccessOf(form, across, along, k);

  // Strided lanes share cache lines with the next row's, so such rows stay together.
  const bool may_spread = std::ranges::count(variant.access, Access::kStrided) == 0;
  if (form == Form::kRows) {
    ShapeRows(variant, across, along, may_spread);
  } else if (form != Form::kShortRows && may_spread) {
    if (along.extent >= kLongRow && fold_.loop_size() > kHeavyFold) {
      variant.tile = fold_.AffordableTile(fold::kMaxTile);
    }
    variant.streams = std::min(variant.tile, kColumnStreams);
    if (form == Form::kColumns && IsWorthFitting()) FitNarrowColumns(variant, across, along);
  }
  return variant;
}

bool Chooser::IsWorthFitting() const { return plan_.outputs * plan_.length >= kWorthFitting; }

// The columns and the rows that whole tiles leave over are taken singly, which in a small block
// costs most.
void Chooser::FitNarrowColumns(Variant& variant, const Loop& across, const Loop& along) const {
  if (across.extent < lanes_ || across.extent > kShortRow * lanes_ / 2) return;
  variant.steps_back = across.extent % lanes_ != 0;
  if (along.extent > fold_.AffordableTile(fold::kMaxTile)) return;
  variant.tile = static_cast<int>(along.extent);
  variant.streams = 1;
}

void Chooser::ShapeRows(Variant& variant, const Loop& across, const Loop& along,
                        bool may_spread) const {
  // Long tiles combine less often, but short ones read more evenly.
  if (along.extent >= kLongRow * lanes_ && fold_.loop_size() > kLightFold) {
    variant.tile = fold_.AffordableTile(fold::kMaxTile);
  }
  // What the tiles leave over is combined a vector at a time, which in a short row costs most.
  const int64_t vectors = along.extent / lanes_;
  if (vectors > 0 && vectors <= kShortRow && IsWorthFitting()) {
    variant.tile =
        static_cast<int>(vectors / CeilDiv(vectors, fold_.AffordableTile(fold::kMaxTile)));
    variant.joins_lanes = may_spread && across.extent >= lanes_;
  }
  if (!may_spread || variant.joins_lanes) return;
  if (across.extent >= kRowStreams && along.extent < kBlockElements) {
    variant.streams = kRowStreams;
  } else if (along.extent >= kStreamVectors * kRowStreams * lanes_) {
    variant.streams = variant.parts = kRowStreams;
  }
}

bool Chooser::Applies(Form form, const Loop& across, const Loop& along) const {
  switch (form) {
    case Form::kRows:
      return along.extent >= lanes_;
    case Form::kShortRows:
      // Its kernel has no second loop for leftover rows, so it can afford twice the usual tile.
      return across.extent >= kWorthBaking &&
             along.extent <= int64_t{2} * fold_.AffordableTile(fold::kMaxTile / 2) &&
             AccessOf(form, across, along, plan_.primary) == Access::kInterleaved;
    case Form::kThinColumns:
      for (int k = 0; k < plan_.inputs; ++k) {
        if (along.strides[k] != across.extent * across.strides[k]) return false;
      }
      return across.extent > 1 && across.extent <= 64 && along.extent >= kWorthBaking;
    case Form::kColumns:
    case Form::kPairs:
      break;
  }
  return true;
}

// Rough time for each element, where 1 is a lane of a contiguous vector load.
std::optional<double> Chooser::Cost(Form form, const Loop& across, const Loop& along) const {
  constexpr double kGather = 5;
  constexpr double kCacheMiss = 20;
  constexpr double kCall = 400;
  if (!Applies(form, across, along)) return std::nullopt;

  const Loop& vector = form == Form::kRows ? along : across;
  const auto width = static_cast<double>(vector.extent);
  const auto depth = static_cast<double>(std::max<int64_t>(along.extent, 1));
  const double call = kCall / (static_cast<double>(across.extent) * depth);
  double load = 1;
  const Access access = AccessOf(form, across, along, plan_.primary);
  if (access == Access::kAlternate) load = 2.5;
  if (access == Access::kStrided) {
    load = std::abs(vector.strides[plan_.primary]) <= 32 ? kGather : kCacheMiss;
  }
  if (form == Form::kShortRows) return load + 1 + call;
  if (form == Form::kThinColumns) return load + call;
  if (form == Form::kRows) return load + 4 * lanes_ / width + call;
  const double tail = vector.extent % lanes_ == 0 ? 0 : lanes_ * std::max(load, kGather);
  const double whole = width - static_cast<double>(vector.extent % lanes_);
  return (whole * load + tail + lanes_) / width + 2 / std::min<double>(depth, tile_) + call;
}

}  // namespace warpfold::cpu
