#include "server/cpu/codegen.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Module.h>

#include <cstddef>
#include <numeric>

#include "server/cpu/control_flow.h"
#include "server/cpu/frame.h"
#include "server/cpu/tile_order.h"
#include "server/cpu/vector_emitter.h"
#include "server/fold/value.h"

namespace warpfold::cpu {
namespace {

using fold::Node;
using fold::Op;
using llvm::Value;

// Inputs may lie at any address.
constexpr llvm::Align kUnaligned;

constexpr int kLineBytes = 64;

int PartsOf(DType type) { return IsComplex(type) ? 2 : 1; }

class Generator : private ControlFlow {
 public:
  Generator(const fold::Fold& fold, const Variant& variant, llvm::Module& module)
      : ControlFlow(module.getContext()),
        fold_(fold),
        variant_(variant),
        lanes_(variant.lanes),
        module_(module),
        emitter_(b_, variant.lanes),
        combine_(fold.Combine()) {}

  void Generate() {
    Define("reset", [&] {
      const Values identity = Emit(fold_.Identity());
      ForEachVector([&](Value* k) { StoreState(k, identity); });
    });
    if (variant_.runs == Runs::kScattered) {
      Variant scalar = variant_;
      scalar.lanes = 1;
      Generator(fold_, scalar, module_).DefineAccumulate();
    } else {
      DefineAccumulate();
    }
    Define("merge", [&] { ForEachVector([&](Value* k) { JoinInto(k, LoadOther(k)); }); });
    Define("halve", [&] {
      if (variant_.form == Form::kRows) ForEachVector([&](Value* k) { Halve(k); });
    });
    Define("finish", [&] { Finish(); });
  }

 private:
  void DefineAccumulate() {
    Define("accumulate", [&] {
      ReadBlock();
      if (variant_.runs) return variant_.runs == Runs::kScattered ? Scatter() : AccumulateRuns();
      variant_.form == Form::kRows ? AccumulateRows() : AccumulateColumns();
    });
  }

  // Where a vector of a block starts. If `last` is set, later lanes repeat that lane's element.
  struct Place {
    Value* output;
    Value* depth;
    Value* last = nullptr;
    Value* gap = nullptr;  // For a tile of columns: the depth from each of its streams to the next.
    Values depths;         // If there are any, each lane has its own, and `depth` is 0.
  };

  struct Strides {
    Value* across = nullptr;
    Value* along = nullptr;
  };

  Value* Splat(Value* value) { return b_.CreateVectorSplat(lanes_, value); }
  Value* Min(Value* a, Value* b) { return b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, a, b); }
  Value* RoundDown(Value* value, int to) {
    return b_.CreateSub(value, b_.CreateURem(value, Int(to)));
  }
  Value* Offset(Value* pointer, Value* count, int bytes_each) {
    return b_.CreateGEP(b_.getInt8Ty(), pointer, b_.CreateMul(count, Int(bytes_each)));
  }
  Value* Word(Value* array, int64_t k, llvm::Type* type) {
    return b_.CreateLoad(type, Offset(array, Int(k), 8));
  }
  Value* Number(size_t member, int k = 0) {
    return Word(frame_, static_cast<int64_t>(member / 8) + k, b_.getInt64Ty());
  }
  Value* Pointer(size_t member) {
    return Word(frame_, static_cast<int64_t>(member / 8), b_.getPtrTy());
  }
  Value* LaneNumbers() {
    std::vector<uint64_t> numbers(lanes_);
    std::iota(numbers.begin(), numbers.end(), 0);
    return llvm::ConstantDataVector::get(b_.getContext(), numbers);
  }

  void Define(const char* name, const std::function<void()>& body) {
    auto* type = llvm::FunctionType::get(b_.getVoidTy(), {b_.getPtrTy()}, false);
    auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module_);
    function->setDoesNotThrow();
    b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "entry", function));
    frame_ = function->getArg(0);
    states_ = Pointer(offsetof(Frame, states));
    others_ = Pointer(offsetof(Frame, others));
    pitch_ = Number(offsetof(Frame, pitch));
    count_ = Number(offsetof(Frame, count));
    first_ = Number(offsetof(Frame, first));
    params_.clear();
    for (const fold::Constant& param : fold_.params()) {
      const DType stored = fold::StoredAs(param.type);
      Value* value =
          Word(Pointer(offsetof(Frame, params)), std::ssize(params_), emitter_.ScalarType(stored));
      params_.push_back(Splat(b_.CreateTrunc(value, emitter_.ScalarType(param.type))));
    }
    body();
    b_.CreateRetVoid();
  }

  void ForEachVector(const std::function<void(Value*)>& body) { For(Int(0), count_, lanes_, body); }

  Values Emit(const fold::Program& program, const VectorEmitter::Leaves& leaves = nullptr) {
    return emitter_.Emit(program, [&](const Node& node, Value* position) {
      return node.op == Op::kParam ? params_[node.slot] : leaves(node, position);
    });
  }

  Values Combine(const Values& left, const Values& right) {
    return Emit(combine_, [&](const Node& node, Value*) {
      return (node.op == Op::kLeft ? left : right)[node.slot];
    });
  }

  Values Where(Value* mask, Values yes, const Values& no) {
    for (size_t k = 0; k < yes.size(); ++k) yes[k] = b_.CreateSelect(mask, yes[k], no[k]);
    return yes;
  }

  Value* FieldAddress(Value* states, int field, Value* k) {
    return Offset(Offset(states, pitch_, field), k, SizeOf(fold_.fields()[field].type));
  }

  Values LoadState(Value* states, Value* k, int vectors = 1) {
    Values state;
    for (int f = 0; const fold::Field& field : fold_.fields()) {
      state.push_back(b_.CreateAlignedLoad(emitter_.VectorType(field.type, vectors),
                                           FieldAddress(states, f++, k), kUnaligned));
    }
    return state;
  }

  Values LoadOther(Value* k) { return LoadState(others_, b_.CreateAdd(first_, k)); }

  void StoreState(Value* k, const Values& state) {
    for (int f = 0; f < std::ssize(state); ++f) {
      b_.CreateAlignedStore(state[f], FieldAddress(states_, f, k), kUnaligned);
    }
  }

  Value* EveryNth(Value* vector, int start, int stride) {
    return b_.CreateShuffleVector(vector, llvm::createStrideMask(start, stride, lanes_));
  }

  void Halve(Value* k) {
    Values even;
    Values odd;
    for (Value* pairs : LoadState(states_, b_.CreateMul(k, Int(2)), 2)) {
      even.push_back(EveryNth(pairs, 0, 2));
      odd.push_back(EveryNth(pairs, 1, 2));
    }
    StoreState(k, Combine(even, odd));
  }

  void Finish() {
    Value* elements = Splat(Number(offsetof(Frame, elements)));
    Values bases;
    for (int k = 0; k < std::ssize(fold_.outputs()); ++k) {
      bases.push_back(Word(Pointer(offsetof(Frame, outputs)), k, b_.getPtrTy()));
    }
    ForEachVector([&](Value* k) {
      const Values state = LoadOther(k);
      const Values parts = Emit(fold_.Finish(), [&](const Node& node, Value*) {
        return node.op == Op::kCount ? elements : state[node.slot];
      });
      auto part = parts.begin();
      for (size_t slot = 0; slot < bases.size(); ++slot) {
        const DType type = fold_.outputs()[slot].dtype;
        Value* value = *part++;
        if (IsComplex(type)) {
          value = b_.CreateShuffleVector(value, *part++, llvm::createInterleaveMask(lanes_, 2));
        }
        b_.CreateAlignedStore(value, Offset(bases[slot], k, SizeOf(type)), kUnaligned);
      }
    });
  }

  // Reads the block's description, with constants for the strides that the variant fixes.
  void ReadBlock() {
    depth_ = Number(offsetof(Frame, depth));
    for (int k = 0; k <= kIndexOperand; ++k) {
      Strides& strides = strides_[k];
      strides = {Number(offsetof(Frame, across), k), Number(offsetof(Frame, along), k)};
      if (k == kIndexOperand || variant_.access[k] == Access::kStrided) continue;
      if (variant_.access[k] == Access::kInterleaved) {
        strides = {Int(variant_.tile), Int(1)};
      } else if (variant_.access[k] == Access::kAlternate) {
        LaneStride(strides) = Int(2);
      } else {
        LaneStride(strides) = Int(variant_.access[k] == Access::kContiguous ? 1 : 0);
      }
    }
    for (int k = 0; const fold::Input& input : fold_.inputs()) {
      bases_.push_back(Offset(Word(Pointer(offsetof(Frame, inputs)), k++, b_.getPtrTy()),
                              Number(offsetof(Frame, origin), input.operand), SizeOf(input.dtype)));
    }
    first_index_ = Number(offsetof(Frame, origin), kIndexOperand);
    index_offsets_ = Pointer(offsetof(Frame, index_offsets));
  }

  Value*& LaneStride(Strides& strides) const {
    return variant_.form == Form::kRows ? strides.along : strides.across;
  }

  // The rows of a tile of columns that lie together in each of its streams.
  int RunLength() const { return variant_.tile / variant_.streams; }

  // How much deeper than its first element a tile has element `position`, an i32 or a vector of
  // them, times `scale`.
  Value* DepthOf(Value* position, const Place& place, Value* scale) {
    const auto times = [&](Value* count, Value* depth) {
      depth = b_.CreateMul(depth, scale);
      if (position->getType()->isVectorTy()) depth = Splat(depth);
      return b_.CreateMul(b_.CreateZExt(count, depth->getType()), depth);
    };
    if (variant_.form == Form::kRows) return times(position, Int(lanes_));
    if (place.gap == nullptr || variant_.streams == 1) return times(position, Int(1));
    if (RunLength() == 1) return times(position, place.gap);
    Value* run = llvm::ConstantInt::get(position->getType(), RunLength());
    return b_.CreateAdd(times(b_.CreateUDiv(position, run), place.gap),
                        times(b_.CreateURem(position, run), Int(1)));
  }

  Value* TileAddress(int slot, const Place& place) {
    const fold::Input& input = fold_.inputs()[slot];
    const Strides& strides = strides_[input.operand];
    Value* elements = b_.CreateAdd(b_.CreateMul(place.output, strides.across),
                                   b_.CreateMul(place.depth, strides.along));
    return Offset(bases_[slot], elements, SizeOf(input.dtype));
  }

  Value* ElementAddress(const Node& node, Place place) {
    place.depth = b_.CreateAdd(place.depth, DepthOf(b_.getInt32(node.element), place, Int(1)));
    return TileAddress(node.slot, place);
  }

  Value* LoadInput(const Node& node, const Place& place) {
    const fold::Input& input = fold_.inputs()[node.slot];
    const Access access = variant_.access[input.operand];
    Strides& strides = strides_[input.operand];
    const int size = SizeOf(input.dtype);
    const int parts = PartsOf(input.dtype);
    const auto load = [&](Value* address, int vectors) {
      return b_.CreateAlignedLoad(emitter_.VectorType(node.type, vectors), address, kUnaligned);
    };
    if (access == Access::kInterleaved && place.last == nullptr) {
      const int row = variant_.tile * parts;
      return EveryNth(load(TileAddress(node.slot, place), row), node.element * parts + node.part,
                      row);
    }
    Value* first = ElementAddress(node, place);
    const bool regular = place.last == nullptr && place.depths.empty();
    if (access == Access::kContiguous && regular) {
      return parts == 1 ? load(first, 1) : EveryNth(load(first, parts), node.part, parts);
    }
    if (access == Access::kAlternate && parts == 1 && regular) {
      // The second vector starts an element early, so as to end with the last one that is wanted.
      std::vector<int> wanted(lanes_);
      for (int k = 0; k < lanes_; ++k) wanted[k] = 2 * k < lanes_ ? 2 * k : 2 * k + 1;
      return b_.CreateShuffleVector(load(first, 1), load(Offset(first, Int(lanes_ - 1), size), 1),
                                    wanted);
    }
    const auto load_lane = [&](Value* lane) {
      Value* element = Offset(first, b_.CreateMul(lane, LaneStride(strides)), size);
      return b_.CreateAlignedLoad(emitter_.ScalarType(node.type),
                                  Offset(element, Int(node.part), size / parts), kUnaligned);
    };
    if (access == Access::kBroadcast) return Splat(load_lane(Int(0)));
    Value* gathered = llvm::PoisonValue::get(emitter_.VectorType(node.type));
    for (int k = 0; k < lanes_; ++k) {
      Value* lane = place.depths.empty() ? Int(k) : place.depths[k];
      if (place.last != nullptr) lane = Min(lane, place.last);
      gathered = b_.CreateInsertElement(gathered, load_lane(lane), k);
    }
    return gathered;
  }

  Value* IndexOf(Value* position, const Place& place) {
    llvm::Type* indices = emitter_.VectorType(DType::kI64);
    Value* stride = strides_[kIndexOperand].along;
    Value* start = Splat(b_.CreateAdd(first_index_, b_.CreateMul(place.depth, stride)));
    if (variant_.form == Form::kRows) {
      Value* lanes = LaneNumbers();
      for (size_t k = 0; k < place.depths.size(); ++k)
        lanes = b_.CreateInsertElement(lanes, place.depths[k], k);
      start = b_.CreateAdd(start, b_.CreateMul(lanes, Splat(stride)));
    } else if (variant_.form == Form::kThinColumns) {
      start = b_.CreateAdd(
          start,
          b_.CreateAlignedLoad(indices, Offset(index_offsets_, place.output, 8), kUnaligned));
    }
    return b_.CreateAdd(start, DepthOf(position, place, stride));
  }

  // The state of the tile at `place`. `before_load` is called for each element of each input.
  Values Take(int tile, const Place& place,
              const std::function<void(const Node&)>& before_load = nullptr) {
    const bool bytes = std::ranges::all_of(fold_.inputs(), [](const fold::Input& input) {
      return SizeOf(input.dtype) <= 2 && !IsFloat(input.dtype);
    });
    return Emit(InElementOrder(fold_.Take(tile, bytes ? 2 : 4), tile),
                [&](const Node& node, Value* position) {
                  if (node.op != Op::kInput) return IndexOf(position, place);
                  if (before_load && node.part == 0) before_load(node);
                  return LoadInput(node, place);
                });
  }

  void JoinInto(Value* k, const Values& state) {
    StoreState(k, Combine(LoadState(states_, k), state));
  }

  // The bytes that one vector of an input spans, or 0 if its lanes are not close together.
  int VectorBytes(int slot) const {
    const fold::Input& input = fold_.inputs()[slot];
    const Access access = variant_.access[input.operand];
    if (access == Access::kBroadcast || access == Access::kStrided) return 0;
    return lanes_ * SizeOf(input.dtype) * (access == Access::kAlternate ? 2 : 1);
  }

  // Visits the lines of a tile, if it were in one piece, that start within the node's vector.
  void ForEachLineOf(const Node& node, const std::function<void(int)>& visit) const {
    const int bytes = VectorBytes(node.slot);
    for (int at = node.element * bytes; at < (node.element + 1) * bytes; ++at) {
      if (at % kLineBytes == 0) visit(at / kLineBytes);
    }
  }

  void Prefetch(Value* address, int ahead_bytes) {
    b_.CreateIntrinsic(llvm::Intrinsic::prefetch, {b_.getPtrTy()},
                       {Offset(address, Int(ahead_bytes), 1), /*write=*/b_.getInt32(0),
                        /*locality=*/b_.getInt32(3), /*data=*/b_.getInt32(1)});
  }

  // Streams take turns a tile at a time, but memory is fastest when asked for one line of each in
  // rotation. So for each line that it reads, a turn asks for the next line of that rotation, a
  // little more than one tile ahead. Further ahead, the requests would only wait for each other.
  void PrefetchInRotation(const Node& node, Value* turn, const std::vector<Place>& streams) {
    const int tile_bytes = VectorBytes(node.slot) * variant_.tile;
    const int share = tile_bytes / variant_.streams;
    if (share < kLineBytes) return;
    const int ahead_bytes = tile_bytes + 8 * kLineBytes / variant_.streams;
    ForEachLineOf(node, [&](int line) {
      Prefetch(Offset(TileAddress(node.slot, streams[line % variant_.streams]), turn, share),
               ahead_bytes + line / variant_.streams * kLineBytes);
    });
  }

  // With rows in step, each comes from another part of the block, and the few left over go last.
  void AccumulateRows() {
    const int together = variant_.rows_in_step ? variant_.streams : 1;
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

  // Adds `rows` rows, `apart` outputs from each other, down to `tiles_end`.
  void AddTiles(Value* first, Value* apart, Value* rows, Value* tiles_end) {
    const int span = variant_.tile * lanes_;
    const int parts = variant_.rows_in_step ? 1 : variant_.streams;
    Value* part = RoundDown(
        b_.CreateUDiv(b_.CreateAdd(tiles_end, Int((parts - 1) * span)), Int(parts)), span);
    For(Int(0), part, span, [&](Value* depth) {
      const auto stream = [&](Value* k) {
        return variant_.rows_in_step ? Place{b_.CreateAdd(first, b_.CreateMul(k, apart)), depth}
                                     : Place{first, b_.CreateAdd(depth, b_.CreateMul(k, part))};
      };
      std::vector<Place> streams(variant_.streams);
      for (int k = 0; k < variant_.streams; ++k) streams[k] = stream(Int(k));

      For(Int(0), variant_.rows_in_step ? rows : Int(parts), 1, [&](Value* turn) {
        const Place place = stream(turn);
        If(b_.CreateICmpSLT(place.depth, tiles_end), [&] {
          JoinInto(b_.CreateMul(place.output, Int(lanes_)),
                   Take(variant_.tile, place,
                        [&](const Node& node) { PrefetchInRotation(node, turn, streams); }));
        });
      });
    });
  }

  // A row ends with the vector that ends where it does, less the lanes that were already taken.
  // That vector may start before the block, but the schedule sees that it starts within the row.
  void AddRowEnd(Value* output, Value* from) {
    Value* slot = b_.CreateMul(output, Int(lanes_));
    StoreState(
        slot,
        For(from, depth_, lanes_, LoadState(states_, slot), [&](Value* depth, const Values& state) {
          Value* start = Min(depth, b_.CreateSub(depth_, Int(lanes_)));
          Value* fresh = b_.CreateICmpSGE(LaneNumbers(), Splat(b_.CreateSub(depth, start)));
          return Where(fresh, Combine(state, Take(1, {output, start})), state);
        }));
  }

  Value* Entry(Value* array, Value* k, DType type = DType::kI64) {
    Value* entry =
        b_.CreateAlignedLoad(emitter_.ScalarType(type), Offset(array, k, SizeOf(type)), kUnaligned);
    return b_.CreateZExt(entry, b_.getInt64Ty());
  }

  void Scatter() {
    Value* ids = Pointer(offsetof(Frame, ids));
    For(Int(0), depth_, 1, [&](Value* depth) {
      JoinInto(Entry(ids, depth, variant_.id_type), Take(1, {Int(0), depth}));
    });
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
        Place place = {Int(0), Int(0)};
        Value* start = depth;
        if (variant_.runs == Runs::kSegments) {
          start = place.depth = Min(depth, b_.CreateSub(depth_, Int(lanes_)));
        }
        for (int k = 0; k < lanes_ && variant_.runs == Runs::kSorted; ++k) {
          place.depths.push_back(
              Entry(order, Min(b_.CreateAdd(depth, Int(k)), b_.CreateSub(end, Int(1)))));
        }
        const Values before = LoadState(states_, slot);
        StoreState(slot, Where(LanesBetween(b_.CreateSub(depth, start), b_.CreateSub(end, start)),
                               Combine(before, Take(1, place)), before));
      });
    });
  }

  Value* LanesBetween(Value* first, Value* end) {
    Value* lanes = b_.CreateTrunc(LaneNumbers(), emitter_.VectorType(DType::kI32));
    const auto all = [&](Value* lane) { return Splat(b_.CreateTrunc(lane, b_.getInt32Ty())); };
    return b_.CreateAnd(b_.CreateICmpSGE(lanes, all(first)), b_.CreateICmpSLT(lanes, all(end)));
  }

  // For a tile that is in one piece, in a single stream.
  void PrefetchAhead(const Node& node, const Place& place) {
    constexpr int kAheadBytes = 2048;
    ForEachLineOf(node, [&](int line) {
      Prefetch(TileAddress(node.slot, place), kAheadBytes + line * kLineBytes);
    });
  }

  // Sweeps the whole width for each tile of rows.
  void AccumulateColumns() {
    Value* vectors_end = RoundDown(count_, lanes_);
    const auto sweep = [&](int tile, Value* depth, Value* gap) {
      For(Int(0), vectors_end, lanes_, [&](Value* output) {
        const Place place = {.output = output, .depth = depth, .gap = gap};
        JoinInto(output, Take(tile, place, [&](const Node& node) {
                   if (variant_.access[fold_.inputs()[node.slot].operand] == Access::kInterleaved)
                     PrefetchAhead(node, place);
                 }));
      });
    };
    Value* tiles_end = RoundDown(depth_, variant_.tile);
    Value* gap = b_.CreateUDiv(tiles_end, Int(variant_.streams));
    For(Int(0), gap, RunLength(), [&](Value* depth) { sweep(variant_.tile, depth, gap); });
    if (variant_.tile > 1 && variant_.form != Form::kShortRows) {
      For(tiles_end, depth_, 1, [&](Value* depth) { sweep(1, depth, nullptr); });
    }

    For(vectors_end, count_, lanes_, [&](Value* output) {
      Value* last = b_.CreateSub(b_.CreateSub(count_, output), Int(1));
      const Values before = LoadState(states_, output);
      const Values after = For(Int(0), depth_, 1, before, [&](Value* depth, const Values& state) {
        return Combine(state, Take(1, {output, depth, last}));
      });
      StoreState(output, Where(b_.CreateICmpSLE(LaneNumbers(), Splat(last)), after, before));
    });
  }

  const fold::Fold& fold_;
  const Variant variant_;
  const int lanes_;
  llvm::Module& module_;
  VectorEmitter emitter_;
  const fold::Program combine_;

  // What the function being defined has read from its Frame.
  Value* frame_ = nullptr;
  Value* states_ = nullptr;
  Value* others_ = nullptr;
  Value* pitch_ = nullptr;
  Value* count_ = nullptr;
  Value* first_ = nullptr;
  Value* depth_ = nullptr;
  Value* first_index_ = nullptr;
  Value* index_offsets_ = nullptr;
  Values params_;
  Values bases_;
  std::array<Strides, kIndexOperand + 1> strides_;
};

}  // namespace

void GenerateSteps(const fold::Fold& fold, const Variant& variant, llvm::Module& module) {
  Generator(fold, variant, module).Generate();
}

}  // namespace warpfold::cpu
