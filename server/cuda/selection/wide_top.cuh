// The kernel for top-k, when k is too large for the lists of select.cuh:
//
//   1. one search finds the key of the kth best entry;
//   2. a second finds its tag, among the entries with that key;
//   3. the entries that beat it are collected, in any order;
//   4. those are sorted, a tile at a time;
//   5. each of them, and each old entry of the table, counts those that beat it in all the tiles,
//      and goes to that place in the table.
#pragma once

#include "radix.cuh"
#include "shortlist.cuh"

namespace warpfold::kernel {

template <typename Config, typename Fold, typename Arguments>
class WideSelector {
 public:
  WF_DEVICE explicit WideSelector(const Arguments& args)
      : args_(args), ranking_(args.call.ranking), scanner_(args) {}

  WF_DEVICE void Run() const {
    scanner_.ForEachShare([&](Word batch, const typename Scan::Share& share) {
      Select select(args_, scanner_, batch, share);
      const Item item = {select, batch, u32(share.split)};
      if constexpr (Config::kStaged) {
        RunStage(item, ranking_.stage);
      } else {
        RunAll(item);
      }
    });
  }

 private:
  using Scan = Scanner<Config, Fold, Arguments>;
  using Select = RadixSelect<Config, Fold, Arguments, u64>;
  static constexpr u32 kTile = kRankCounts * 4 / sizeof(Pair);
  static_assert(kTile == kRankTile);

  // What the first search leaves for the second.
  enum Note { kLastKey, kTies };

  struct Item {
    Select& select;
    Word batch;
    u32 split;
  };

  WF_DEVICE void RunAll(const Item& item) const {
#pragma unroll 1
    for (int round = 0; round < 2; ++round) {
      item.select.Begin();
#pragma unroll 1
      for (int pass = 0; pass < ranking_.passes; ++pass) {
        Count(item.select, round, pass);
        Narrow(item.select, round, pass);
      }
    }
    if (threadIdx.x < scanner_.Tables()) item.select.TotalOf(threadIdx.x, Select::kInside) = 0;
    __syncthreads();
    Collect(item);
    __syncthreads();
    SortTiles(item);
    PlaceEntries(item);
    __syncthreads();
  }

  WF_DEVICE void RunStage(const Item& item, const Stage& stage) const {
    Select& select = item.select;
    select.RunStage(stage.action != Action::kBegin && stage.action != Action::kNarrow, [&] {
      if (stage.action == Action::kBegin) select.Begin();
      if (stage.action == Action::kCount) Count(select, int(stage.round), int(stage.pass));
      if (stage.action == Action::kNarrow) Narrow(select, int(stage.round), int(stage.pass));
      if (stage.action == Action::kCollect) Collect(item);
      if (stage.action == Action::kSort && select.FirstLeg()) SortTiles(item);
      if (stage.action == Action::kPlace && select.FirstLeg()) PlaceEntries(item);
    });
  }

  WF_DEVICE u32 Width() const { return u32(args_.call.table_width); }

  // A search counts from the lowest, so it gets every bit inverted.
  WF_DEVICE void Count(Select& select, int round, int pass) const {
    select.Count(pass == 0, /*sampling=*/false,
                 [&](const typename Scan::Tile& tile, int own, int depth) {
                   const auto [key, tag] = scanner_.SampleOf(tile, own, depth);
                   const u64 last_key = select.Note(scanner_.FirstTable() + own, kLastKey);
                   return Keyed<u64>{round == 0 ? ~key : ~tag,
                                     tag != 0 && (round == 0 || key == last_key), false};
                 });
  }

  WF_DEVICE void Narrow(Select& select, int round, int pass) const {
    const u32 table = threadIdx.x;  // Each has one target.
    if (pass == 0) {
      select.Aim([&](u64 elements) {
        return round == 0 ? Min<u64>(elements, Width()) - 1 : select.Note(table, kTies);
      });
    }
    select.Narrow(pass == 0);
    if (round == 0 && pass + 1 == ranking_.passes && select.HasTarget()) {
      select.Note(table, kLastKey) = ~select.Found(table, 0);
      select.Note(table, kTies) = select.TargetOf(table, 0).rank;
    }
    __syncthreads();
  }

  // After both searches.
  static WF_DEVICE Pair LastEntry(const Select& select, u32 table) {
    return {select.Note(table, kLastKey), ~select.Found(table, 0)};
  }

  // Room for a table's new entries, and then for a copy of its old ones.
  WF_DEVICE Pair* EntriesOf(const Item& item, u32 table) const {
    const Word owner = Config::kStaged ? item.batch : blockIdx.x;
    return reinterpret_cast<Pair*>(args_.call.partials + ranking_.entries) +
           (owner * scanner_.Tables() + table) * 2 * Width();
  }

  WF_DEVICE void Collect(const Item& item) const {
    Select& select = item.select;
    select.ForEachStep(/*sampling=*/false, [&](const typename Scan::Tile& tile) {
#pragma unroll
      for (int own = 0; own < Scan::kAcross; ++own) {
        const u32 table = scanner_.FirstTable() + own;
        const Pair last = LastEntry(select, table);
#pragma unroll
        for (int d = 0; d < Scan::kDepth; ++d) {
          const auto [key, tag] = scanner_.SampleOf(tile, own, d);
          if (!tile.Has(d) || tag == 0 || !(Pair{key, tag} > last)) continue;
          const auto place =
              atomicAdd(&select.TotalOf(table, Select::kInside), typename Select::Total{1});
          // There are more only if another process has changed the input since the searches.
          if (place < Width()) EntriesOf(item, table)[place] = {key, tag};
        }
      }
    });
  }

  // Calls visit(table, output, count) for each table with new entries. After those that were
  // collected comes the last, more than once if two merged states both hold it.
  template <typename Visit>
  WF_DEVICE void ForEachTable(const Item& item, const Visit& visit) const {
    const Select& select = item.select;
#pragma unroll 1
    for (u32 table = 0; table < scanner_.Tables(); ++table) {
      const Word output = scanner_.OutputOf(item.batch, table);
      if (output < 0 || select.SearchOf(table).elements == 0) continue;
      const u64 count = select.TotalOf(table, Select::kInside) + select.TargetOf(table, 0).rank + 1;
      visit(table, output, u32(Min<u64>(count, Width())));
    }
  }

  // The blocks of a batch share this loop.
  template <typename Visit>
  WF_DEVICE void ForEachPlace(const Item& item, u32 count, const Visit& visit) const {
    const u32 threads = u32(args_.geometry.splits) * Config::kThreads;
#pragma unroll 1
    for (u32 k = item.split * Config::kThreads + threadIdx.x; k < count; k += threads) visit(k);
  }

  WF_DEVICE u64* Column(int field, Word output) const {
    return static_cast<u64*>(args_.outputs[field]) + output * Width();
  }

  WF_DEVICE void SortTiles(const Item& item) const {
    Pair* tile = static_cast<Pair*>(item.select.Spare());
    ForEachTable(item, [&](u32 table, Word output, u32 count) {
      Pair* entries = EntriesOf(item, table);
      ForEachPlace(item, Width(), [&](u32 k) {
        entries[Width() + k] = {Column(0, output)[k], Column(1, output)[k]};
      });
      const u32 collected = u32(item.select.TotalOf(table, Select::kInside));
#pragma unroll 1
      for (u32 first = item.split * kTile; first < count;
           first += u32(args_.geometry.splits) * kTile) {
        const u32 size = Min(count - first, kTile);
        for (u32 k = threadIdx.x; k < size; k += Config::kThreads) {
          tile[k] = first + k < collected ? entries[first + k] : LastEntry(item.select, table);
        }
        SortByExchanges(tile, size, threadIdx.x, Config::kThreads);
        for (u32 k = threadIdx.x; k < size; k += Config::kThreads) entries[first + k] = tile[k];
      }
    });
    __syncthreads();
  }

  // Of equal entries, the one that lies first goes first.
  WF_DEVICE void PlaceEntries(const Item& item) const {
    ForEachTable(item, [&](u32 table, Word output, u32 count) {
      const Pair* entries = EntriesOf(item, table);
      ForEachPlace(item, count + Width(), [&](u32 k) {
        const u32 at = k < count ? k : k - count + Width();
        const Pair own = entries[at];
        const auto ahead_among = [&](u32 first, u32 end) {
          u32 low = first;
          while (low < end) {
            const u32 middle = (low + end) / 2;
            if (middle < at ? !(own > entries[middle]) : entries[middle] > own) {
              low = middle + 1;
            } else {
              end = middle;
            }
          }
          return low - first;
        };
        u32 place = ahead_among(Width(), 2 * Width());
#pragma unroll 1
        for (u32 first = 0; first < count && place < Width(); first += kTile) {
          place += ahead_among(first, Min(first + kTile, count));
        }
        if (place >= Width()) return;
        Column(0, output)[place] = own.key;
        Column(1, output)[place] = own.tag;
      });
    });
  }

  const Arguments& args_;
  const Ranking& ranking_;
  const Scan scanner_;
};

}  // namespace warpfold::kernel
