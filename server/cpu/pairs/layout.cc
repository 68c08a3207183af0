#include "server/cpu/pairs/layout.h"

#include <algorithm>

#include "server/cpu/tuning.h"

namespace warpfold::cpu {
namespace {

using fold::kChainLength;
using fold::kQueries;
using fold::kRows;

struct Registers {
  int bytes = 32;
  int for_tile = 12;  // The others hold the operands.
  int most_vectors = 2;
};

Registers HostRegisters() { return HasWideVectors() ? Registers{64, 24, 4} : Registers(); }

// The largest tile that fits the registers and compiles quickly. Queries are shared out evenly.
void ShapeTile(Variant& variant, int64_t queries) {
  constexpr int kMostQueries = 6;
  constexpr int kMostCode = 600;
  const fold::PairFold& fold = *variant.pairs;
  const Registers registers = HostRegisters();
  const int widest =
      std::max({4, WidestResult(fold.pair.start), WidestResult(fold.sides[kRows].prepare),
                WidestResult(fold.sides[kQueries].prepare)});
  variant.lanes = registers.bytes / widest;
  const int fields = std::max(static_cast<int>(fold.pair.start.results.size()), 1);
  const int vectors = std::max(
      std::min(registers.for_tile / fields, kMostCode / (CodeSize(fold.pair.step) + 1)), 1);
  variant.vectors = static_cast<int>(PowerOfTwoIn(vectors / 2, 1, registers.most_vectors));
  const int most = std::min(vectors / variant.vectors, kMostQueries);
  variant.tile = static_cast<int>(CeilDiv(queries, CeilDiv(queries, most)));
}

}  // namespace

Schedule PairSchedule(const Task& task, const Pairs& pairs) {
  constexpr int64_t kBlockBytes = 512 << 10;
  const Plan& plan = task.plan;
  Schedule s = {
      .variant = {.form = Form::kPairs, .row_inputs = pairs.row_inputs, .pairs = pairs.fold},
      .strategy = Name(Strategy::kPairs),
      .across = plan.kept[pairs.rows],
      .along = plan.reduced.front(),
      .length = plan.length,
      .queries = plan.kept[pairs.queries]};
  for (size_t level = 0; level < plan.kept.size(); ++level) {
    if (level != pairs.rows && level != pairs.queries) s.strip_loops.push_back(plan.kept[level]);
  }
  for (int k = 0; k < plan.inputs; ++k) {
    const int64_t stride = s.along.strides[k];
    s.variant.access[k] = stride == 1   ? Access::kContiguous
                          : stride == 0 ? Access::kBroadcast
                                        : Access::kStrided;
  }
  ShapeTile(s.variant, s.queries.extent);

  const PairLayout layout(s.variant);
  s.steps = CeilDiv(plan.length, kChainLength);
  const int64_t tiles = CeilDiv(s.queries.extent, layout.tile_queries());
  const int64_t tile_bytes = s.steps * std::max<int64_t>(layout.OperandBytes(kQueries), 1024);
  const int64_t blocks = CeilDiv(tiles, std::max<int64_t>(kBlockBytes / tile_bytes, 1));
  s.block_outputs = layout.panel_rows();
  s.block_queries = CeilDiv(tiles, blocks) * layout.tile_queries();
  s.strips = plan.outputs / s.across.extent / s.queries.extent *
             CeilDiv(s.queries.extent, s.block_queries) * CeilDiv(s.across.extent, s.block_outputs);
  return s;
}

int64_t PairLayout::OperandOffset(fold::Side side, size_t operand) const {
  const fold::Program& prepare = v_.pairs->sides[side].prepare;
  int64_t bytes = 0;
  for (size_t k = 0; k < operand; ++k) bytes += SizeOf(prepare.nodes[prepare.results[k]].type);
  return bytes * kChainLength * (side == kRows ? panel_rows() : tile_queries());
}

}  // namespace warpfold::cpu
