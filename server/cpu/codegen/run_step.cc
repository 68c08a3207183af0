#include "server/cpu/codegen/run_step.h"

#include <cstddef>
#include <functional>
#include <utility>

#include "server/cpu/codegen/tile_reader.h"

namespace warpfold::cpu {
namespace {

using fold::Node;

class RunStep : public TileReader {
 public:
  using TileReader::TileReader;

  void Accumulate() {
    const bool scattered = variant_.runs == Runs::kScattered;
    if (variant_.form != Form::kRows) {
      scattered ? ScatterRows() : AccumulateRunOfRows();
    } else if (variant_.run_per_lane) {
      AccumulateShortRuns();
    } else {
      scattered ? Scatter() : AccumulateRuns();
    }
    Return();
  }

 private:
  // Leaves out a position whose id is -1, which only a signed type can have.
  void IfGrouped(Value* id, const std::function<void()>& body) {
    IsSigned(variant_.id_type) ? If(b_.CreateIsNotNeg(id), body) : body();
  }

  // Many groups' states miss the caches, so each is asked for well before its turn.
  void Scatter() {
    constexpr int kAhead = 256;
    constexpr int kBatch = 8;  // A cache line of the widest ids.
    Value* ids = Pointer(offsetof(Frame, ids));
    const auto add = [&](Value* depth, const BeforeLoad& prefetch) {
      if (variant_.many_groups) {
        Value* ahead = Min(b_.CreateAdd(depth, Int(kAhead)), LastBefore(depth_));
        for (int field = 0; field < std::ssize(fold_.fields()); ++field) {
          Prefetch(FieldAddress(states_, field, Entry(ids, ahead, variant_.id_type)), 0);
        }
      }
      Value* id = Entry(ids, depth, variant_.id_type);
      IfGrouped(id, [&] { JoinInto(id, Take(1, {Int(0), depth}, prefetch)); });
    };
    const int batch = fold_.AffordableTile(kBatch);
    Value* batches_end = RoundDown(depth_, batch);
    For(Int(0), batches_end, batch, [&](Value* depth) {
      Prefetch(Offset(ids, depth, SizeOf(variant_.id_type)), variant_.prefetch_bytes,
               /*keep=*/!variant_.spares_caches || variant_.read_once.none());
      add(depth, [&](const Node& node) { PrefetchAhead(node, {Int(0), depth}); });
      for (int k = 1; k < batch; ++k) add(b_.CreateAdd(depth, Int(k)), nullptr);
    });
    For(batches_end, depth_, 1, [&](Value* depth) { add(depth, nullptr); });
  }

  // Each row goes straight into its group's states.
  void ScatterRows() {
    constexpr int kAhead = 4;
    Value* ids = Pointer(offsetof(Frame, ids));
    Value* group_states = Number(offsetof(Frame, group_states));
    const auto first_state = [&](Value* depth) {
      return b_.CreateMul(Entry(ids, depth, variant_.id_type), group_states);
    };
    For(Int(0), depth_, 1, [&](Value* depth) {
      Value* first = first_state(depth);
      Value* later = first_state(Min(b_.CreateAdd(depth, Int(kAhead)), LastBefore(depth_)));
      const auto add = [&](const Place& place) {
        for (int field = 0; field < std::ssize(fold_.fields()); ++field) {
          Prefetch(FieldAddress(states_, field, b_.CreateAdd(later, place.output)), 0);
        }
        JoinInto(b_.CreateAdd(first, place.output),
                 Take(1, place, [&](const Node& node) { PrefetchAhead(node, place); }));
      };
      IfGrouped(Entry(ids, depth, variant_.id_type), [&] { ForEachColumnVector(depth, add); });
    });
  }

  // A run's rows may lie far apart, and be short. So each asks for a later one, of this run or the
  // next.
  void AccumulateRunOfRows() {
    constexpr int kElementsAhead = 1024;
    const bool sorted = variant_.runs == Runs::kSorted;
    Value* offsets = Pointer(offsetof(Frame, offsets));
    Value* order = Pointer(offsetof(Frame, order));
    Value* first_state = Number(offsetof(Frame, first));
    Value* last = LastBefore(Number(offsetof(Frame, order_end)));
    Value* ahead = b_.CreateAdd(b_.CreateUDiv(Int(kElementsAhead), count_), Int(variant_.tile));
    const auto rows_from = [&](Value* first, int tile) {
      Values rows;
      for (int k = 0; k < tile; ++k) {
        Value* at = b_.CreateAdd(first, Int(k));
        rows.push_back(sorted ? Entry(order, Min(at, last)) : at);
      }
      return rows;
    };
    const auto add = [&](Value* begin, Value* end, int tile) {
      For(begin, end, tile, [&](Value* at) {
        const Values rows = rows_from(at, tile);
        const Values later = rows_from(b_.CreateAdd(at, ahead), tile);
        ForEachColumnVector(rows[0], [&](Place place) {
          place.rows = rows;
          const Values taken = Take(tile, place, [&](const Node& node) {
            PrefetchColumns(node, {.output = place.output, .rows = later});
          });
          Value* slot = b_.CreateAdd(first_state, place.output);
          if (place.last == nullptr) return JoinInto(slot, taken);
          // The states past the last output may be those of the next run.
          JoinLanesInto(slot, taken, Int(0), b_.CreateSub(count_, place.output));
        });
      });
    };
    Value* begin = Entry(offsets, Int(0));
    Value* end = Entry(offsets, Int(1));
    Value* tiles_end = b_.CreateAdd(begin, RoundDown(b_.CreateSub(end, begin), variant_.tile));
    add(begin, tiles_end, variant_.tile);
    if (variant_.tile > 1) add(tiles_end, end, 1);
  }

  // A run's last vector reads on into its neighbours, but not past the axis, and drops those lanes.
  void AccumulateRuns() {
    Value* offsets = Pointer(offsetof(Frame, offsets));
    Value* order = Pointer(offsetof(Frame, order));
    const int span = variant_.tile * lanes_;
    For(Int(0), count_, 1, [&](Value* run) {
      Value* slot = b_.CreateMul(run, Int(lanes_));
      Value* rest = Entry(offsets, run);
      Value* end = Entry(offsets, b_.CreateAdd(run, Int(1)));
      if (variant_.tile > 1) {
        Value* begin =
            std::exchange(rest, b_.CreateAdd(rest, RoundDown(b_.CreateSub(end, rest), span)));
        For(begin, rest, span, [&](Value* depth) {
          const Place place = {Int(0), depth};
          JoinInto(slot, Take(variant_.tile, place,
                              [&](const Node& node) { PrefetchAhead(node, place); }));
        });
      }
      For(rest, end, lanes_, [&](Value* depth) {
        const bool sorted = variant_.runs == Runs::kSorted;
        Value* start = sorted ? depth : Min(depth, b_.CreateSub(depth_, Int(lanes_)));
        const Place place = sorted ? Ordered(order, depth, end) : Place{Int(0), start};
        JoinLanesInto(slot, Take(1, place), b_.CreateSub(depth, start), b_.CreateSub(end, start));
      });
    });
  }

  // Every lane reads a window as long as the longest run, so no branch depends on the offsets. It
  // starts with the lane's run unless it would then leave the axis. A bit marks each step of the
  // run.
  void AccumulateShortRuns() {
    Value* offsets = Pointer(offsetof(Frame, offsets));
    Value* longest = Number(offsetof(Frame, longest));
    Value* last_window = b_.CreateSub(depth_, longest);
    const auto bit = [&](Value* k) {
      return b_.CreateShl(b_.getInt32(1), b_.CreateTrunc(k, b_.getInt32Ty()));
    };
    For(Int(0), count_, lanes_, [&](Value* run) {
      Values windows;
      Value* marks = llvm::PoisonValue::get(emitter_.VectorType(DType::kI32));
      Value* end = Entry(offsets, run);
      for (int k = 0; k < lanes_; ++k) {
        Value* begin =
            std::exchange(end, Entry(offsets, Min(b_.CreateAdd(run, Int(k + 1)), count_)));
        Value* window = windows.emplace_back(Min(begin, last_window));
        marks = b_.CreateInsertElement(
            marks, b_.CreateSub(bit(b_.CreateSub(end, window)), bit(b_.CreateSub(begin, window))),
            k);
      }
      const auto add = [&](Value* step, const Values& state) {
        Value* marked = b_.CreateIsNotNull(b_.CreateAnd(marks, Splat(bit(step))));
        return Where(marked,
                     Combine(state, Take(1, {.output = Int(0), .depth = step, .depths = windows})),
                     state);
      };
      StoreState(run, For(Int(0), longest, 1, LoadState(states_, run), add));
    });
  }
};

}  // namespace

void GenerateRunStep(const fold::Fold& fold, const Variant& variant, llvm::Module& module) {
  Variant reading = variant;
  if (variant.runs == Runs::kScattered && variant.form == Form::kRows) reading.lanes = 1;
  RunStep(fold, reading, module, "accumulate").Accumulate();
}

}  // namespace warpfold::cpu
