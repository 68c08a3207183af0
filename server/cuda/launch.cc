#include "server/cuda/launch.h"

#include <algorithm>
#include <cstdlib>

#include "server/cuda/tuning.h"

namespace warpfold::cuda {
namespace {

constexpr int64_t kWarpSize = 32;

// The generated State gives every field 8 bytes at most.
int64_t StateBytes(const fold::Fold& fold) { return 8 * std::ssize(fold.fields()); }

class Chooser {
 public:
  Chooser(const Task& task, const Target& target)
      : task_(task),
        plan_(task.plan),
        row_(plan_.reduced.back()),
        config_(launch_.config),
        geometry_(launch_.geometry) {
    const int forced = task.tuning.threads_per_block;
    config_.threads = forced != 0 ? forced : kTuning.threads_per_block;
    config_.wide_index = !FitsInt32(plan_);
    config_.kept_loops = static_cast<int>(plan_.kept.size());
    config_.reduced_loops = static_cast<int>(plan_.reduced.size());
    resident_blocks_ = int64_t{target.multiprocessors} *
                       std::max(target.threads_per_multiprocessor / config_.threads, 1);
    for (const fold::Input& input : task.fold.inputs()) {
      element_bytes_ = std::max(element_bytes_, SizeOf(input.dtype));
    }
  }

  Launch Choose() {
    const Strategy forced = task_.tuning.strategy;
    const bool free = forced == Strategy::kAuto || forced == Strategy::kSplit;
    const bool column = free ? KeptLoopIsInnermost() : forced == Strategy::kColumn;
    ChoosePacks(column);
    launch_.strategy = forced;
    if (forced == Strategy::kAuto) launch_.strategy = column ? Strategy::kColumn : RowStrategy();
    column ? FormColumnTeams() : FormRowTeams();

    geometry_.batches = CeilDiv(geometry_.packs, geometry_.slots);
    geometry_.rows = row_.extent == 0 ? 0 : plan_.length / row_.extent;
    geometry_.width = config_.reduced_loops == 1
                          ? geometry_.team
                          : PowerOfTwoIn(row_.extent / Chunk(), 1, geometry_.team);
    geometry_.chunks = CeilDiv(row_.extent, geometry_.width * Chunk());
    if (config_.team == Team::kThread && row_.extent <= Chunk() &&
        plan_.outputs >= kTuning.outputs_worth_baking) {
      config_.extent = static_cast<int>(row_.extent);
    }
    Split();
    launch_.blocks = std::min<int64_t>(geometry_.batches * geometry_.splits,
                                       kTuning.most_waves * resident_blocks_);
    return launch_;
  }

 private:
  // Elements of one output that a thread takes at a time.
  int64_t Chunk() const { return int64_t{config_.unroll} * config_.along; }

  bool KeptLoopIsInnermost() const {
    const int64_t kept = std::abs(plan_.kept.back().strides[plan_.primary]);
    const int64_t reduced = std::abs(row_.strides[plan_.primary]);
    return kept != 0 && (reduced == 0 || kept < reduced);
  }

  // Whether packs of an operand along `vector` are contiguous, and all start a multiple of `pack`
  // elements from the first.
  bool Tiles(int operand, const Loop& vector, int pack) const {
    const auto in_step = [&](const Loop& loop) {
      return &loop == &vector || loop.strides[operand] % pack == 0;
    };
    return vector.strides[operand] == 1 && std::ranges::all_of(plan_.kept, in_step) &&
           std::ranges::all_of(plan_.reduced, in_step);
  }

  // The size of a pack follows from extents and strides alone. Where the data starts decides only
  // whether a pack is one load or several.
  void ChoosePacks(bool column) {
    const Loop& vector = column ? plan_.kept.back() : row_;
    config_.tile = task_.fold.AffordableTile(fold::kMaxTile);
    int pack = std::min(kTuning.load_bytes / element_bytes_, config_.tile);
    const auto fits = [&] {
      const bool whole =
          column ? vector.extent % pack == 0 && pack * StateBytes(task_.fold) <= kTuning.state_bytes
                 : vector.extent >= pack;
      return whole && Tiles(plan_.primary, vector, pack);
    };
    while (pack > 1 && !fits()) pack /= 2;
    (column ? config_.across : config_.along) = pack;

    // More than a tile's worth keeps narrow loads in flight, but only long rows fill such chunks.
    const int tiles = !column && row_.extent >= kTuning.long_row ? 2 : 1;
    const int most = config_.tile == fold::kMaxTile ? tiles * fold::kMaxTile : config_.tile / pack;
    config_.unroll = std::min(kTuning.bytes_in_flight / (pack * element_bytes_), most);
    for (int k = 0; k < plan_.inputs && pack > 1; ++k) {
      const bool aligned = Tiles(k, vector, pack) && plan_.origin[k] % pack == 0;
      config_.access[k] = aligned                  ? Access::kPacked
                          : vector.strides[k] == 0 ? Access::kBroadcast
                                                   : Access::kStrided;
    }
    geometry_.packs = plan_.outputs / config_.across;
  }

  Strategy RowStrategy() const {
    if (plan_.length < 2 * Chunk()) return Strategy::kThread;
    const bool fills_a_block = plan_.length >= config_.threads * Chunk();
    const bool fills_the_chip = plan_.outputs * kWarpSize >= resident_blocks_ * config_.threads;
    const bool long_rows = plan_.length * element_bytes_ > kTuning.longest_warp_row;
    return fills_a_block && (long_rows || !fills_the_chip) ? Strategy::kBlock : Strategy::kWarp;
  }

  void FormRowTeams() {
    if (launch_.strategy == Strategy::kThread) {
      config_.team = Team::kThread;
      geometry_.team = 1;
    } else if (launch_.strategy == Strategy::kWarp) {
      config_.team = Team::kWarp;
      geometry_.team = PowerOfTwoIn(plan_.length / Chunk(), 2, kWarpSize);
    } else {
      config_.team = Team::kBlock;
      geometry_.team = config_.threads;
    }
    geometry_.slots = config_.threads / geometry_.team;
  }

  void FormColumnTeams() {
    config_.team = Team::kColumn;
    // With few outputs, narrow batches leave larger teams to join the many blocks' states.
    const int64_t line =
        std::min<int64_t>(kTuning.line_bytes / (config_.across * element_bytes_), kWarpSize);
    const int64_t side_by_side =
        std::min<int64_t>(geometry_.packs, geometry_.packs < kTuning.wide_packs ? line : kWarpSize);
    geometry_.team = PowerOfTwoIn(plan_.length / Chunk(), 1, config_.threads / side_by_side);
    geometry_.slots = std::min(geometry_.packs, config_.threads / geometry_.team);
  }

  // Shares each batch among several blocks when there are too few batches to fill the chip.
  void Split() {
    const Tuning& forced = task_.tuning;
    const bool may = config_.team == Team::kColumn ||
                     (config_.team == Team::kBlock && forced.strategy != Strategy::kBlock);
    int64_t splits = 1;
    if (may && geometry_.batches < resident_blocks_) {
      splits =
          std::min<int64_t>({kTuning.split_waves * resident_blocks_ / geometry_.batches,
                             plan_.length / (geometry_.team * Chunk() * kTuning.chunks_per_split),
                             kTuning.merge_rounds * geometry_.team});
    }
    if (forced.strategy == Strategy::kSplit) {
      splits = forced.split_blocks != 0 ? forced.split_blocks : std::max<int64_t>(splits, 2);
    }
    geometry_.splits = std::max<int64_t>(splits, 1);
    config_.split = splits > 1;
    if (!config_.split) return;
    if (config_.team == Team::kBlock) launch_.strategy = Strategy::kSplit;
    launch_.partial_bytes =
        geometry_.batches * splits * geometry_.slots * config_.across * StateBytes(task_.fold);
  }

  const Task& task_;
  const Plan& plan_;
  const Loop& row_;
  Launch launch_;
  Config& config_;
  kernel::Geometry& geometry_;
  int64_t resident_blocks_;
  int element_bytes_ = 1;
};

}  // namespace

Launch ChooseLaunch(const Task& task, const Target& target) {
  return Chooser(task, target).Choose();
}

}  // namespace warpfold::cuda
