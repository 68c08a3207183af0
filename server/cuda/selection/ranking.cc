#include "server/cuda/selection/ranking.h"

#include <algorithm>
#include <array>
#include <bit>

namespace warpfold::cuda {
namespace {

constexpr int64_t kMostTargets = 128;  // Of one table.

// Each target's digit has at least 4 bits.
constexpr int64_t kLeastCounts = 16;
static_assert(kernel::kRankTargets * kLeastCounts <= kernel::kRankCounts);

// A block must have this many steps to repay launching each stage by itself.
constexpr int64_t kStepsPerSplit = 8;

// A shorter slice's sample gives a bracket that is too wide for the lists.
constexpr int64_t kShortestSampled = 1 << 20;

// The lists take this share of the input's bytes.
constexpr int64_t kInputPerList = 16;

int BitsOf(int64_t power_of_two) { return std::countr_zero(static_cast<uint64_t>(power_of_two)); }

}  // namespace

bool IsRanked(const fold::Table& table) {
  return table.kind == fold::Table::kQuantiles ||
         (table.kind == fold::Table::kSelection && table.width > TableLayout::kMostShortlisted);
}

fold::Sample QuantileSample(const fold::Fold& fold) {
  const fold::Program take = fold::WideSample(fold).program;
  fold::Graph graph;
  fold::Rewriter copy(take.nodes, graph);
  const auto flag = [&](fold::QuantileField field) {
    return graph.Cast(DType::kU32, copy(take.results[field]));
  };
  const fold::NodeId kept = flag(fold::kKept);
  const fold::NodeId nan = graph.BinaryWith(fold::Op::kShl, flag(fold::kHasNan), 1);
  const std::array results = {copy(take.results[fold::kLowKey]),
                              graph.Binary(fold::Op::kOr, kept, nan)};
  return {fold::Extract(graph.nodes(), results)};
}

RankingLayout::RankingLayout(const Task& task)
    : quantiles_(task.finds_quantiles()),
      width_(task.table->width),
      longest_(std::max<int64_t>(task.runs ? task.runs->longest : task.plan.length, 1)),
      key_bytes_(SizeOf(task.fold.fields().front().type)),
      element_bytes_(std::min(SizeOf(task.fold.inputs().front().dtype), key_bytes_)),
      targets_(quantiles_ ? PowerOfTwoIn(4 * width_ - 1, 2, kMostTargets) : 1) {}

int RankingLayout::MostAcross() const {
  return static_cast<int>(std::min<int64_t>(MostTables(/*column=*/true), 8));
}

// Rows that can be listed whole are read only once.
int64_t RankingLayout::MostTables(bool column) const {
  const int64_t most = std::min<int64_t>(kernel::kRankTables, kernel::kRankTargets / targets_);
  const int64_t listed_whole = kernel::kRankListBytes / key_bytes_ / longest_;
  return column || listed_whole == 0 ? most : PowerOfTwoIn(listed_whole, 1, most);
}

int64_t RankingLayout::Rounds() const { return quantiles_ ? CeilDiv(width_, targets_ / 2) : 2; }

int64_t RankingLayout::MostReads(const Launch& launch) const {
  return Rounds() * launch.ranking.passes + 1;
}

void RankingLayout::Fill(int64_t steps, int64_t most_steps, int64_t resident_blocks,
                         Launch& launch) const {
  kernel::Geometry& geometry = launch.geometry;
  kernel::Ranking& ranking = launch.ranking;
  const int64_t tables = geometry.slots * launch.config.across;
  ranking.targets = targets_;

  // Every count has to be cleared and added up in every pass.
  geometry.room = PowerOfTwoIn(longest_ / 2, kLeastCounts * targets_, kernel::kRankCounts / tables);
  ranking.passes =
      1 + CeilDiv(8 * key_bytes_ - BitsOf(geometry.room), BitsOf(geometry.room / targets_));

  const int64_t tiles = quantiles_ ? 1 : CeilDiv(std::min(width_, longest_), kernel::kRankTile);
  geometry.splits = std::clamp<int64_t>(resident_blocks / geometry.batches, 1,
                                        std::max(steps / kStepsPerSplit, tiles));
  launch.config.staged = geometry.splits > 1 || steps > most_steps / MostReads(launch);
  if (!launch.config.staged) {
    ranking.list_room = kernel::kRankListBytes / key_bytes_ / tables;
    return;
  }
  constexpr int64_t kLeastRoom = 64;
  constexpr int64_t kMostRoom = int64_t{1} << 30;
  const int64_t share = longest_ / geometry.splits / kInputPerList * element_bytes_ / key_bytes_;
  ranking.list_room = std::min((share / kLeastRoom + 1) * kLeastRoom, kMostRoom);
  ListStages(launch);
}

void RankingLayout::ListStages(Launch& launch) const {
  using enum kernel::Action;
  using enum kernel::Among;
  std::vector<kernel::Stage>& stages = launch.stages;
  const auto add_passes = [&](int64_t round, kernel::Among among) {
    for (int64_t pass = 0; pass < launch.ranking.passes; ++pass) {
      stages.insert(stages.end(), {{kCount, among, round, pass}, {kNarrow, among, round, pass}});
    }
  };
  if (quantiles_ && width_ == 1 && longest_ >= kShortestSampled) {
    stages.push_back({kBegin});
    add_passes(0, kSample);
    stages.insert(stages.end(), {{kSift}, {kResume}});
    return add_passes(0, kBracket);
  }
  for (int64_t round = 0; round < Rounds(); ++round) {
    stages.push_back({kBegin});
    add_passes(round, kInput);
  }
  if (!quantiles_) stages.insert(stages.end(), {{kCollect}, {kSort}, {kPlace}});
}

void RankingLayout::PlaceScratch(Launch& launch) const {
  const kernel::Geometry& geometry = launch.geometry;
  kernel::Ranking& ranking = launch.ranking;
  const int64_t tables = geometry.slots * launch.config.across;
  if (launch.config.staged) {
    const int64_t item_bytes = kernel::kRankShelfBytes + tables * ranking.list_room * key_bytes_;
    ranking.shelves = geometry.batches * kernel::kRankRecordBytes;
    ranking.entries = ranking.shelves + geometry.batches * geometry.splits * item_bytes;
  }
  const int64_t owners = launch.config.staged ? geometry.batches : launch.blocks;
  const int64_t entries = quantiles_ ? 0 : owners * tables * 2 * width_;
  launch.partial_bytes = ranking.entries + entries * TableLayout::kEntryBytes;
}

}  // namespace warpfold::cuda
