// The reduction kernel. The five strategies are one algorithm with different teams:
//
//   1. each member of a team folds its share of the elements of a pack of outputs;
//   2. the team joins its states;
//   3. if several blocks share those outputs, the last to arrive joins all their states;
//   4. the team's first member finishes and stores them.
//
// A wide load brings Config::kAlong elements of one output, or one element each of Config::kAcross
// outputs. Config and Fold are generated.
#pragma once

#include "arguments.cuh"
#include "load.cuh"
#include "team.cuh"

namespace warpfold::kernel {

template <typename Config, typename Fold, typename Arguments>
class Reducer {
 public:
  WF_DEVICE explicit Reducer(const Arguments& args) : args_(args), geometry_(args.geometry) {}

  WF_DEVICE void Run() {
    const Word splits = Config::kSplit ? geometry_.splits : 1;
    for (Word item = blockIdx.x; item < geometry_.batches * splits; item += gridDim.x) {
      const Word batch = item / splits;
      const Index pack = Index(batch) * Slots() + Slot();
      // Idle threads skip the work but not the shuffles and barriers.
      const bool active = pack < Index(geometry_.packs) && Member() < TeamSize();
      const Position origin =
          Position{}.template Into<Config::kKeptLoops>(args_.kept, active ? pack * kAcross : 0);

      Reset();
      if (active) Accumulate(origin, Index(item % splits));
      Join();
      if constexpr (Config::kSplit) {
        if (!JoinBlocks(batch, Index(item % splits), active)) continue;
      }
      if (active && Member() == 0) Finish(origin);
    }
  }

 private:
  using Index = typename Config::Index;
  using Position = Cursor<Index>;
  using State = typename Fold::State;
  using Element = typename Fold::Element;
  static constexpr int kAlong = Config::kAlong;
  static constexpr int kAcross = Config::kAcross;
  static constexpr bool kAlone = Config::kTeam == Team::kThread;
  static constexpr bool kColumn = Config::kTeam == Team::kColumn;

  WF_DEVICE Index TeamSize() const {
    return kAlone ? 1 : Config::kTeam == Team::kBlock ? Config::kThreads : Index(geometry_.team);
  }
  WF_DEVICE Index Slots() const { return Index(geometry_.slots); }
  WF_DEVICE Index Slot() const {
    return kColumn ? threadIdx.x % u32(Slots()) : threadIdx.x / u32(TeamSize());
  }
  WF_DEVICE Index Member() const {
    return kColumn ? threadIdx.x / u32(Slots()) : threadIdx.x % u32(TeamSize());
  }
  WF_DEVICE const Loop& Row() const { return args_.reduced[Config::kReducedLoops - 1]; }
  WF_DEVICE const Loop& Across() const { return args_.kept[Config::kKeptLoops - 1]; }

  WF_DEVICE void Reset() {
#pragma unroll
    for (State& state : states_) state = Fold::Identity(args_);
  }

  WF_DEVICE void Join() {
#pragma unroll
    for (State& state : states_) JoinTeam<Config, Fold>(args_, state);
  }

  // The elements are rows of the innermost reduced loop, cut into chunks. Groups of `width` threads
  // take the chunks in turn, each thread Config::kUnroll packs of a chunk.
  WF_DEVICE void Accumulate(const Position& origin, Index split) {
    constexpr bool kOneRow = Config::kReducedLoops == 1;
    const Index width = kAlone || kOneRow ? TeamSize() : Index(geometry_.width);
    const Index groups_here = kAlone || kOneRow ? 1 : TeamSize() / width;
    const Index group = split * groups_here + (groups_here == 1 ? 0 : Member() / width);
    const Index groups = groups_here * (Config::kSplit ? Index(geometry_.splits) : 1);
    const Index extent = Config::kExtent > 0 ? Config::kExtent : Index(Row().extent);
    const Index chunks = Config::kExtent > 0 ? 1 : Index(geometry_.chunks);
    const Index gap = width * kAlong;

#pragma unroll 1
    for (Index unit = group; unit < (kOneRow ? 1 : Index(geometry_.rows)) * chunks;
         unit += groups) {
      const Index row_number = kOneRow ? 0 : unit / chunks;
      const Position row =
          origin.template Into<Config::kReducedLoops - 1>(args_.reduced, row_number);
      Index next =
          (unit - row_number * chunks) * gap * Config::kUnroll + (Member() & (width - 1)) * kAlong;
      if (next + gap * (Config::kUnroll - 1) + kAlong <= extent) {
        Take<Config::kUnroll, kAlong>(row.Along(Row(), next), gap);
        continue;
      }
#pragma unroll(Config::kExtent > 0 ? Config::kUnroll : 1)
      for (; next + kAlong <= extent; next += gap) Take<1, kAlong>(row.Along(Row(), next), gap);
      if constexpr (kAlong > 1) {
#pragma unroll 1
        for (; next < extent; ++next) Take<1, 1>(row.Along(Row(), next), gap);
      }
    }
  }

  // Folds in kPacks packs of kPack elements of each output, `gap` elements apart. All the loads
  // come first, so that they are in flight together.
  template <int kPacks, int kPack>
  WF_DEVICE void Take(const Position& first, Index gap) {
    constexpr int kElements = kPacks * kPack;
    constexpr int kTile = kElements < Config::kTile ? kElements : Config::kTile;
    Array<Element, kTile> tiles[kAcross][kElements / kTile];
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      const auto pack = Fold::template Load<kPack * kAcross>(args_, first.Along(Row(), p * gap),
                                                             kColumn ? Across() : Row());
#pragma unroll
      for (int k = 0; k < kPack * kAcross; ++k) {
        const int element = p * kPack + k % kPack;
        tiles[k / kPack][element / kTile].items[element % kTile] = pack.items[k];
      }
    }
    const u64 step = Row().strides[kIndex];
    Indexer<kPack> index = {u64(args_.call.first_index + first.at[kIndex]), step * gap, step};
#pragma unroll
    for (int t = 0; t < kElements / kTile; ++t, index.skipped += kTile) {
#pragma unroll
      for (int k = 0; k < kAcross; ++k) {
        states_[k] = Fold::Combine(args_, states_[k], Fold::Take(args_, tiles[k][t], index));
      }
    }
  }

  // Publishes this block's states. The last block of the batch then joins them all, in an order
  // that does not depend on which block that is, and returns true.
  WF_DEVICE bool JoinBlocks(Word batch, Index split, bool active) {
    const auto partials = [&](Index of_split) {
      const Word block = batch * geometry_.splits + of_split;
      return reinterpret_cast<State*>(args_.call.partials) + (block * Slots() + Slot()) * kAcross;
    };
    if (active && Member() == 0) {
#pragma unroll
      for (int k = 0; k < kAcross; ++k) StoreWords(partials(split) + k, states_[k]);
    }
    u32* ticket = reinterpret_cast<u32*>(args_.call.tickets) + batch;
    if (!ArrivedLast(ticket, u32(geometry_.splits))) return false;

    Reset();
#pragma unroll 1
    for (Index other = Member(); active && other < Index(geometry_.splits); other += TeamSize()) {
#pragma unroll
      for (int k = 0; k < kAcross; ++k) {
        states_[k] = Fold::Combine(args_, states_[k], LoadFresh(partials(other) + k));
      }
    }
    Join();
    return true;
  }

  WF_DEVICE void Finish(const Position& origin) const {
#pragma unroll
    for (int k = 0; k < kAcross; ++k) {
      Fold::Finish(args_, states_[k], origin.Along(Across(), k).at[kResult]);
    }
  }

  const Arguments& args_;
  const Geometry& geometry_;
  State states_[kAcross];
};

}  // namespace warpfold::kernel
