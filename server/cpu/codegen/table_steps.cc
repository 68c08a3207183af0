#include "server/cpu/codegen/table_steps.h"

#include <cstddef>

#include "server/cpu/codegen/tile_reader.h"

namespace warpfold::cpu {
namespace {

using fold::Node;

class TableStep : public TileReader {
 public:
  using TileReader::TileReader;

  void Scan() {
    variant_.form == Form::kRows ? ScanRow() : ScanColumns();
    Return();
  }

  void Gather() {
    Value* order = Pointer(offsetof(Frame, order));
    For(Int(0), count_, lanes_, [&](Value* k) {
      const Values state = Take(1, Ordered(order, k, count_));
      selects() ? StoreState(k, state) : Describe(k, state);
    });
    Return();
  }

  // The lanes of a row go round its sets, so that they seldom wait for the same count. Those of
  // columns have an output each.
  void Count() {
    // The driver does this itself for weights, and for 64-bit integers that f64 would round.
    if (fold_.fields()[0].type != DType::kF64 || fold_.fields()[1].type != DType::kU8) {
      return Return();
    }
    const bool rows = variant_.form == Form::kRows;
    const auto each_lane = [&](Value* number) {
      return Splat(b_.CreateTrunc(number, b_.getInt32Ty()));
    };
    Value* sets = Number(offsetof(Frame, sets));
    Value* slots = b_.CreateAdd(dropped_, each_lane(Int(1)));
    Value* lanes = b_.CreateTrunc(LaneNumbers(), slots->getType());
    Value* lane_starts =
        b_.CreateMul(rows ? b_.CreateAnd(lanes, each_lane(LastBefore(sets))) : lanes, slots);
    const auto starts_of = [&](Value* output) {
      return b_.CreateAdd(lane_starts, b_.CreateMul(each_lane(b_.CreateMul(output, sets)), slots));
    };
    Value* turn = b_.CreateAlloca(b_.getInt64Ty());
    b_.CreateStore(Int(0), turn);
    const auto add = [&](const Place& place, Value* starts, const BeforeLoad& prefetch) {
      Value* found = b_.CreateAdd(starts, Guess(Take(1, place, prefetch)));
      if (place.last != nullptr) {
        found =
            b_.CreateSelect(b_.CreateICmpSLE(LaneNumbers(), Splat(place.last)), found, dropped_);
      }
      ReplacePending(turn, found);
    };

    if (!rows) {
      For(Int(0), depth_, 1, [&](Value* depth) {
        ForEachColumnVector(depth, [&](const Place& place) {
          add(place, starts_of(place.output),
              [&](const Node& node) { PrefetchLaterRow(node, place); });
        });
      });
      return Return();
    }
    Value* vectors_end = RoundDown(depth_, lanes_);
    For(Int(0), count_, 1, [&](Value* output) {
      Value* starts = starts_of(output);
      For(Int(0), vectors_end, lanes_, [&](Value* depth) {
        const Place place = {output, depth};
        add(place, starts, [&](const Node& node) { PrefetchAhead(node, place); });
      });
      For(vectors_end, depth_, lanes_, [&](Value* depth) {
        add({output, depth, LastBefore(b_.CreateSub(depth_, depth))}, starts, nullptr);
      });
    });
    Return();
  }

 private:
  // Counts the vector of pending places whose `turn` it is, and puts `found` there instead.
  void ReplacePending(Value* turn, Value* found) {
    Value* first = b_.CreateLoad(b_.getInt64Ty(), turn);
    Value* places = Offset(pending_, first, sizeof(uint32_t));
    for (int lane = 0; lane < lanes_; ++lane) {
      Value* count = Offset(counts_, Entry(places, Int(lane), DType::kU32), sizeof(uint64_t));
      b_.CreateStore(b_.CreateAdd(b_.CreateLoad(b_.getInt64Ty(), count), Int(1)), count);
    }
    b_.CreateAlignedStore(found, places, kUnaligned);
    b_.CreateStore(b_.CreateURem(b_.CreateAdd(first, Int(lanes_)), Int(PendingCounts::kPlaces)),
                   turn);
  }

  void PrefetchLaterRow(const Node& node, const Place& place) {
    constexpr int kRowsAhead = 16;
    PrefetchColumns(node, {place.output, b_.CreateAdd(place.depth, Int(kRowsAhead))});
  }

  bool selects() const { return variant_.table == fold::Table::kSelection; }

  void ScanRow() {
    const int span = variant_.tile * lanes_;
    Value* tiles_end = RoundDown(depth_, span);
    const auto word = [&](Value* depth) { return b_.CreateUDiv(depth, Int(variant_.tile)); };
    For(Int(0), tiles_end, span, [&](Value* depth) {
      const Place place = {Int(0), depth};
      Describe(word(depth),
               Take(variant_.tile, place, [&](const Node& node) { PrefetchAhead(node, place); }));
    });

    // Lanes past the end repeat the last element, and a histogram does not read them.
    Value* vectors_end = RoundDown(depth_, lanes_);
    const auto partial = [&](Value* depth) {
      return Place{Int(0), depth, LastBefore(b_.CreateSub(depth_, depth))};
    };
    if (!selects()) {
      return For(vectors_end, depth_, lanes_,
                 [&](Value* depth) { Describe(depth, Take(1, partial(depth))); });
    }
    Values best = BestKey(tiles_end, vectors_end, lanes_, NoKey(), [&](Value* depth) {
      const Place place = {Int(0), depth};
      return Take(1, place, [&](const Node& node) { PrefetchAhead(node, place); })[0];
    });
    best = BestKey(vectors_end, depth_, lanes_, best, [&](Value* depth) {
      const Place place = partial(depth);
      Value* within = b_.CreateICmpSLE(LaneNumbers(), Splat(place.last));
      return b_.CreateSelect(within, Take(1, place)[0], NoKey()[0]);
    });
    Describe(word(tiles_end), best);
  }

  void ScanColumns() {
    const int tile = variant_.tile;
    Value* tiles = b_.CreateUDiv(b_.CreateAdd(depth_, Int(tile - 1)), Int(tile));
    const auto word = [&](const Place& place) {
      return b_.CreateAdd(b_.CreateMul(place.output, tiles),
                          b_.CreateMul(b_.CreateUDiv(place.depth, Int(tile)), Int(lanes_)));
    };
    const auto describe_singly = [&](const Place& place) {
      Value* end = Min(b_.CreateAdd(place.depth, Int(tile)), depth_);
      Describe(word(place), BestKey(place.depth, end, 1, NoKey(), [&](Value* depth) {
                 return Take(1, {place.output, depth, place.last})[0];
               }));
    };
    Value* tiles_end = RoundDown(depth_, tile);
    For(Int(0), tiles_end, tile, [&](Value* depth) {
      ForEachColumnVector(depth, [&](const Place& place) {
        // A whole tile of single loads would be slow to compile.
        if (place.last != nullptr && tile > 1) return describe_singly(place);
        Describe(word(place),
                 Take(tile, place, [&](const Node& node) { PrefetchLaterRow(node, place); }));
      });
    });
    if (tile == 1) return;
    For(tiles_end, depth_, tile,
        [&](Value* depth) { ForEachColumnVector(depth, describe_singly); });
  }

  Values NoKey() { return {llvm::Constant::getNullValue(emitter_.VectorType(DType::kU64))}; }

  // The greatest of `so_far` and of key_at(depth) for each step of a loop.
  Values BestKey(Value* begin, Value* end, int step, const Values& so_far,
                 const std::function<Value*(Value*)>& key_at) {
    return For(begin, end, step, so_far, [&](Value* depth, const Values& best) {
      return Values{b_.CreateBinaryIntrinsic(llvm::Intrinsic::umax, best[0], key_at(depth))};
    });
  }

  // A selection's tag is not stored, so none of the code for it is kept.
  void Describe(Value* k, const Values& state) {
    if (selects()) return StoreState(k, {state[0]});
    if (fold_.fields()[0].type != DType::kF64) return StoreState(k, state);
    const auto store = [&](int field, Value* words) {
      const int bytes = static_cast<int>(words->getType()->getScalarSizeInBits()) / 8;
      b_.CreateAlignedStore(words, Offset(FieldAddress(states_, field), k, bytes), kUnaligned);
    };
    store(0, b_.CreateFPTrunc(state[0], Reals()));
    store(1, state[1]);
    store(2, Guess(state));
  }

  // NearestEdge and ComputedEdge, in drivers/bins.cc, must round just as this does.
  Value* Guess(const Values& sample) {
    Value* value = b_.CreateFPTrunc(sample[0], Reals());
    llvm::Type* slots = emitter_.VectorType(DType::kI32);
    const auto number = [&](double x) { return llvm::ConstantFP::get(Reals(), x); };
    Value* place = b_.CreateFMul(b_.CreateFSub(value, low_), scale_);
    place = b_.CreateSelect(b_.CreateFCmpOGT(place, number(0)), place, number(0));
    place = b_.CreateSelect(b_.CreateFCmpOLT(place, last_bin_), place, last_bin_);
    Value* nearest = b_.CreateFPToSI(b_.CreateFAdd(place, number(0.5)), slots);

    Value* edge = b_.CreateFMul(b_.CreateSIToFP(nearest, step_->getType()), step_);
    edge = b_.CreateFAdd(edge, first_);
    Value* split = b_.CreateFMul(edge, splitter_);
    edge = b_.CreateFSub(split, b_.CreateFSub(split, edge));

    Value* guess = b_.CreateSelect(b_.CreateFCmpOLT(sample[0], edge), nearest,
                                   b_.CreateAdd(nearest, llvm::ConstantInt::get(slots, 1)));
    guess = b_.CreateSelect(b_.CreateFCmpOGT(value, high_), above_, guess);
    guess = b_.CreateSelect(b_.CreateFCmpORD(value, value), guess, nan_);
    return b_.CreateSelect(b_.CreateIsNotNull(sample[1]), guess, dropped_);
  }

  // The type of a vector of a histogram's values.
  llvm::Type* Reals() const {
    return emitter_.VectorType(variant_.f32_values ? DType::kF32 : DType::kF64);
  }

  Value* SlotPastTheBins(int slots) {
    return b_.CreateFPToSI(GridNumber(offsetof(Frame::Grid, bins), slots),
                           emitter_.VectorType(DType::kI32));
  }

  Value* GridNumber(size_t member, double plus = 0) {
    Value* number = b_.CreateBitCast(Number(offsetof(Frame, grid) + member), b_.getDoubleTy());
    return Splat(b_.CreateFAdd(number, llvm::ConstantFP::get(b_.getDoubleTy(), plus)));
  }

  Value* low_ = b_.CreateFPTrunc(GridNumber(offsetof(Frame::Grid, low)), Reals());
  Value* scale_ = b_.CreateFPTrunc(GridNumber(offsetof(Frame::Grid, scale)), Reals());
  Value* high_ = b_.CreateFPTrunc(GridNumber(offsetof(Frame::Grid, high)), Reals());
  Value* last_bin_ = b_.CreateFPTrunc(GridNumber(offsetof(Frame::Grid, bins), -1), Reals());
  Value* first_ = GridNumber(offsetof(Frame::Grid, first));
  Value* step_ = GridNumber(offsetof(Frame::Grid, step));
  Value* splitter_ = GridNumber(offsetof(Frame::Grid, splitter));
  Value* counts_ = Pointer(offsetof(Frame, counts));
  Value* pending_ = Pointer(offsetof(Frame, pending));
  Value* above_ = SlotPastTheBins(1);
  Value* nan_ = SlotPastTheBins(2);
  Value* dropped_ = SlotPastTheBins(3);
};

}  // namespace

void GenerateTableSteps(const fold::Fold& fold, const Variant& variant, llvm::Module& module) {
  TableStep(fold, variant, module, "scan").Scan();
  if (variant.table == fold::Table::kHistogram) TableStep(fold, variant, module, "count").Count();
  Variant anywhere = variant;
  anywhere.form = Form::kRows;
  anywhere.access.fill(Access::kStrided);
  TableStep(fold, anywhere, module, "gather").Gather();
}

}  // namespace warpfold::cpu
