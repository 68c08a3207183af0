#include "server/cpu/codegen/codegen.h"

#include <cstddef>

#include "server/cpu/codegen/key_steps.h"
#include "server/cpu/codegen/pair_steps.h"
#include "server/cpu/codegen/run_step.h"
#include "server/cpu/codegen/step_builder.h"
#include "server/cpu/codegen/table_steps.h"
#include "server/cpu/codegen/tile_reader.h"

namespace warpfold::cpu {
namespace {

using fold::Node;
using fold::Op;

// The steps that read no input.
class StateStep : public StepBuilder {
 public:
  using StepBuilder::StepBuilder;

  void Reset() {
    const Values identity = Emit(PathsOf(fold_.Identity()));
    ForEachVector([&](Value* k) { StoreState(k, identity); });
  }

  void Merge() {
    ForEachVector([&](Value* k) { JoinInto(k, LoadOther(k)); });
  }

  void Halve() {
    if (variant_.form != Form::kRows) return Return();
    ForEachVector([&](Value* k) {
      Value* pair = b_.CreateMul(k, Int(2));
      StoreState(k, JoinNeighbours(LoadState(states_, pair),
                                   LoadState(states_, b_.CreateAdd(pair, Int(lanes_)))));
    });
  }

  void Finish() {
    Value* elements = Splat(Number(offsetof(Frame, elements)));
    const Values bases = OutputAddresses();
    ForEachVector([&](Value* k) {
      const Values state = LoadOther(k);
      const Values parts = Emit(PathsOf(fold_.Finish()), [&](const Node& node, Value*) {
        return node.op == Op::kCount ? elements : state[node.slot];
      });
      StoreResults(bases, k, parts);
    });
  }

 private:
  // The loop that ends the step.
  void ForEachVector(const std::function<void(Value*)>& body) {
    For(Number(offsetof(Frame, skipped)), count_, lanes_, body);
    Return();
  }

  Values LoadOther(Value* k) { return LoadState(others_, b_.CreateAdd(first_, k)); }

  Value* others_ = Pointer(offsetof(Frame, others));
  Value* first_ = Number(offsetof(Frame, first));
};

// The loops that add a block to the states, one for each form.
class AccumulateStep : public TileReader {
 public:
  using TileReader::TileReader;

  void Accumulate() {
    if (variant_.joins_lanes) {
      AccumulateAndJoinRows();
    } else {
      variant_.form == Form::kRows ? AccumulateRows() : AccumulateColumns();
    }
    Return();
  }

 private:
  // Whole rows that are read in step each come from another part of the block, and the few that are
  // left over go last.
  void AccumulateRows() {
    const int together = variant_.parts > 1 ? 1 : variant_.streams;
    Value* part = b_.CreateUDiv(count_, Int(together));
    Value* groups = b_.CreateUDiv(b_.CreateAdd(count_, Int(together - 1)), Int(together));
    For(Int(0), groups, 1, [&](Value* group) {
      Value* left_over = b_.CreateICmpEQ(group, part);
      Value* first = b_.CreateSelect(left_over, RoundDown(count_, together), group);
      Value* apart = b_.CreateSelect(left_over, Int(1), part);
      Value* rows = b_.CreateSelect(left_over, b_.CreateSub(count_, first), Int(together));
      Value* tiles_end = variant_.tile == 1 ? Int(0) : RoundDown(depth_, variant_.tile * lanes_);
      if (variant_.tile > 1) AddTiles(first, apart, rows, tiles_end);
      For(Int(0), rows, 1,
          [&](Value* k) { AddRowEnd(b_.CreateAdd(first, b_.CreateMul(k, apart)), tiles_end); });
    });
  }

  // Adds `rows` rows, `apart` outputs from each other, down to `tiles_end`. It reads at several
  // places: one in each row, or one in each part of a single row. Each place has states of its own,
  // so it changes no result whether they are read in step or one after another.
  void AddTiles(Value* first, Value* apart, Value* rows, Value* tiles_end) {
    const int span = variant_.tile * lanes_;
    const int parts = variant_.parts;
    Value* places = parts > 1 ? Int(parts) : rows;
    Value* length = RoundDown(
        b_.CreateUDiv(b_.CreateAdd(tiles_end, Int(int64_t{parts - 1} * span)), Int(parts)), span);
    const auto place_in = [&](Value* which, Value* depth) {
      return parts > 1 ? Place{first, b_.CreateAdd(depth, b_.CreateMul(which, length))}
                       : Place{b_.CreateAdd(first, b_.CreateMul(which, apart)), depth};
    };
    const auto add = [&](Value* which, const Place& place, const BeforeLoad& prefetch) {
      If(b_.CreateICmpSLT(place.depth, tiles_end), [&] {
        JoinInto(FirstSlot(place.output, parts > 1 ? which : Int(0)),
                 Take(variant_.tile, place, prefetch));
      });
    };
    if (variant_.streams == 1) {
      return For(Int(0), places, 1, [&](Value* which) {
        For(Int(0), length, span, [&](Value* depth) {
          const Place place = place_in(which, depth);
          add(which, place, [&](const Node& node) { PrefetchAhead(node, place); });
        });
      });
    }
    For(Int(0), length, span, [&](Value* depth) {
      std::vector<Place> streams(variant_.streams);
      for (int k = 0; k < variant_.streams; ++k) streams[k] = place_in(Int(k), depth);
      For(Int(0), places, 1, [&](Value* which) {
        add(which, place_in(which, depth),
            [&](const Node& node) { PrefetchInRotation(node, which, streams); });
      });
    });
  }

  // Where the states of one part of an output's row start.
  Value* FirstSlot(Value* output, Value* part) {
    return b_.CreateMul(b_.CreateAdd(b_.CreateMul(output, Int(variant_.parts)), part), Int(lanes_));
  }

  void AddRowEnd(Value* output, Value* from) {
    Value* slot = FirstSlot(output, Int(0));
    StoreState(slot, WithRowEnd(LoadState(states_, slot), output, from));
  }

  // A row ends with the vector that ends where it does, less the lanes that were already taken.
  // That vector may start before the block, but the schedule sees that it starts within the row.
  Values WithRowEnd(const Values& so_far, Value* output, Value* from) {
    return For(from, depth_, lanes_, so_far, [&](Value* depth, const Values& state) {
      const Place place = {output, Min(depth, b_.CreateSub(depth_, Int(lanes_)))};
      Value* fresh = LanesBetween(b_.CreateSub(depth, place.depth), Int(lanes_));
      const Values taken = Take(1, place, [&](const Node& node) { PrefetchAhead(node, place); });
      return Where(fresh, Combine(state, taken), state);
    });
  }

  // Takes as many rows as a vector has lanes, and then joins each row's lanes, so that one vector
  // has the states of all. Past the block's last row, that row is taken again.
  void AccumulateAndJoinRows() {
    constexpr size_t kSmallState = 4;  // Fields. More are slow to compile unless joined in a loop.
    const int span = variant_.tile * lanes_;
    Values rooms;  // For the state of each row, and then for that of each join.
    for (const fold::Field& field : fold_.fields()) {
      rooms.push_back(b_.CreateAlloca(emitter_.VectorType(field.type), Int(2 * lanes_ - 1)));
    }
    const auto load = [&](Value* room) {
      Values state;
      for (const fold::Field& field : fold_.fields()) {
        llvm::Type* type = emitter_.VectorType(field.type);
        state.push_back(b_.CreateLoad(type, b_.CreateGEP(type, rooms[state.size()], room)));
      }
      return state;
    };
    const auto store = [&](Value* room, const Values& state) {
      for (size_t k = 0; k < state.size(); ++k) {
        b_.CreateStore(state[k], b_.CreateGEP(state[k]->getType(), rooms[k], room));
      }
    };
    const auto join = [&](Value* k) {
      const Values left = load(b_.CreateMul(k, Int(2)));
      store(b_.CreateAdd(k, Int(lanes_)),
            JoinNeighbours(left, load(b_.CreateAdd(b_.CreateMul(k, Int(2)), Int(1)))));
    };
    Value* tiles_end = RoundDown(depth_, span);
    For(Int(0), count_, lanes_, [&](Value* first) {
      For(Int(0), Int(lanes_), 1, [&](Value* row) {
        Value* output = Min(b_.CreateAdd(first, row), LastBefore(count_));
        const auto tile_at = [&](Value* depth) {
          const Place place = {output, depth};
          return Take(variant_.tile, place, [&](const Node& node) { PrefetchAhead(node, place); });
        };
        const Values state = For(
            Int(span), tiles_end, span, tile_at(Int(0)),
            [&](Value* depth, const Values& so_far) { return Combine(so_far, tile_at(depth)); });
        store(row, WithRowEnd(state, output, tiles_end));
      });
      if (fold_.fields().size() <= kSmallState) {
        for (int k = 0; k < lanes_ - 1; ++k) join(Int(k));
      } else {
        For(Int(0), Int(lanes_ - 1), 1, join);
      }
      JoinInto(first, load(Int(2 * lanes_ - 2)));
    });
  }

  // Sweeps the whole width for each tile of rows.
  void AccumulateColumns() {
    Value* first = Number(offsetof(Frame, first));
    Value* vectors_end = RoundDown(count_, lanes_);
    const auto sweep = [&](int tile, Value* depth, Value* gap) {
      For(Int(0), variant_.steps_back ? count_ : vectors_end, lanes_, [&](Value* next) {
        Value* output = variant_.steps_back ? Min(next, b_.CreateSub(count_, Int(lanes_))) : next;
        const Values taken = TakeAcross(tile, {.output = output, .depth = depth, .gap = gap});
        Value* slot = b_.CreateAdd(first, output);
        if (!variant_.steps_back) return JoinInto(slot, taken);
        JoinLanesInto(slot, taken, b_.CreateSub(next, output), Int(lanes_));
      });
    };
    Value* tiles_end = RoundDown(depth_, variant_.tile);
    Value* gap = b_.CreateUDiv(tiles_end, Int(variant_.streams));
    For(Int(0), gap, RunLength(), [&](Value* depth) { sweep(variant_.tile, depth, gap); });
    if (variant_.tile > 1 && variant_.form != Form::kShortRows) {
      For(tiles_end, depth_, 1, [&](Value* depth) { sweep(1, depth, nullptr); });
    }
    if (variant_.steps_back) return;

    // The outputs that are left over: by loading the vector that ends with them, if there is one,
    // and otherwise one by one.
    const auto add_rest = [&](Value* output, Value* last) {
      Value* slot = b_.CreateAdd(first, output);
      const Values before = LoadState(states_, slot);
      const Values after = For(Int(0), depth_, 1, before, [&](Value* depth, const Values& state) {
        return Combine(state, Take(1, {output, depth, last}));
      });
      Value* fresh = LanesBetween(b_.CreateSub(vectors_end, output), b_.CreateSub(count_, output));
      StoreState(slot, Where(fresh, after, before));
    };
    Value* singly_end = count_;
    if (variant_.form != Form::kShortRows) {
      Value* narrow = b_.CreateIsNull(vectors_end);
      singly_end = b_.CreateSelect(narrow, count_, Int(0));
      For(vectors_end, b_.CreateSelect(narrow, Int(0), count_), lanes_,
          [&](Value*) { add_rest(b_.CreateSub(count_, Int(lanes_)), nullptr); });
    }
    For(vectors_end, singly_end, lanes_,
        [&](Value* output) { add_rest(output, LastBefore(b_.CreateSub(count_, output))); });
  }
};

}  // namespace

void GenerateSteps(const fold::Fold& fold, const Variant& variant, llvm::Module& module) {
  if (variant.pairs) return GeneratePairSteps(fold, variant, module);
  if (variant.table == fold::Table::kQuantiles) return GenerateKeySteps(fold, variant, module);
  if (variant.table) return GenerateTableSteps(fold, variant, module);
  StateStep(fold, variant, module, "reset").Reset();
  if (variant.runs) {
    GenerateRunStep(fold, variant, module);
  } else {
    AccumulateStep(fold, variant, module, "accumulate").Accumulate();
  }
  StateStep(fold, variant, module, "merge").Merge();
  StateStep(fold, variant, module, "halve").Halve();
  StateStep(fold, variant, module, "finish").Finish();
}

}  // namespace warpfold::cpu
