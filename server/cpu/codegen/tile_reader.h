// Reads the tiles of a block: their addresses, loads, indices and prefetches.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "server/cpu/codegen/short_rows.h"
#include "server/cpu/codegen/step_builder.h"
#include "server/cpu/codegen/tile_order.h"

namespace warpfold::cpu {

class TileReader : public StepBuilder {
 public:
  // Reads the block's description, with constants for the strides that the variant fixes.
  TileReader(const fold::Fold& fold, const Variant& variant, llvm::Module& module, const char* name)
      : StepBuilder(fold, variant, module, name) {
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

 protected:
  // Where a vector of a block starts. If `last` is set, later lanes repeat that lane's element.
  struct Place {
    Value* output;
    Value* depth;
    Value* last = nullptr;
    Value* gap = nullptr;  // For a tile of columns: the depth from each of its streams to the next.
    Values depths;         // If there are any, each lane adds its own to `depth`.
    Values rows;           // If there are any, the depths of the elements of a tile of columns.
  };

  // The rows of a tile of columns that lie together in each of its streams.
  int RunLength() const { return variant_.tile / variant_.streams; }

  // Take calls this before it loads each element of each input, with that load's node.
  using BeforeLoad = std::function<void(const fold::Node&)>;

  // The state of the tile at `place`.
  Values Take(int tile, const Place& place, const BeforeLoad& before_load = nullptr) {
    const bool bytes = std::ranges::all_of(fold_.inputs(), [](const fold::Input& input) {
      return SizeOf(input.dtype) <= 2 && !IsFloat(input.dtype);
    });
    std::vector<fold::Program> paths = PathsOf(fold_.Take(tile, bytes ? 2 : 4));
    for (fold::Program& path : paths) path = InElementOrder(path, tile);
    return Emit(paths, [&](const fold::Node& node, Value* position) {
      if (node.op != fold::Op::kInput) return IndexOf(position, place);
      if (before_load && node.part == 0) before_load(node);
      return LoadInput(node, place);
    });
  }

  // Streams take turns a tile at a time, but memory is fastest when asked for one line of each in
  // rotation. So for each line that it reads, a turn asks for the next line of that rotation, a
  // little more than one tile ahead. Further ahead, most CPUs' requests only wait for each other.
  void PrefetchInRotation(const fold::Node& node, Value* turn, const std::vector<Place>& streams) {
    const int tile_bytes = VectorBytes(node.slot) * variant_.tile;
    const int share = tile_bytes / variant_.streams;
    if (share < kLineBytes) return;
    const int ahead_bytes = tile_bytes + 8 * kLineBytes / variant_.streams;
    ForEachLineOf(node, [&](int line) {
      PrefetchInput(node,
                    Offset(TileAddress(node.slot, streams[line % variant_.streams]), turn, share),
                    ahead_bytes + line / variant_.streams * kLineBytes);
    });
  }

  // For a tile that is in one piece, in a single stream.
  void PrefetchAhead(const fold::Node& node, const Place& place) {
    ForEachLineOf(node, [&](int line) {
      PrefetchInput(node, TileAddress(node.slot, place),
                    variant_.prefetch_bytes + line * kLineBytes);
    });
  }

  // The state of a tile of columns, in a sweep across them.
  Values TakeAcross(int tile, const Place& place) {
    // These go first, since LLVM shares no load or shuffle between the two sides of a prefetch.
    for (int slot = 0; slot < std::ssize(fold_.inputs()); ++slot) {
      for (uint8_t element = 0; element < tile && AccessOf(slot) == Access::kInterleaved;
           ++element) {
        PrefetchAhead({.element = element, .slot = slot}, place);
      }
    }
    // The processor follows rows by itself, so those are asked for only to spare the caches.
    constexpr int kAheadInEachStream = 1024;
    return Take(tile, place, [&](const fold::Node& node) {
      if (AccessOf(node.slot) == Access::kInterleaved || !SparesCaches(node)) return;
      PrefetchColumns(node, place,
                      variant_.streams > 1 ? kAheadInEachStream : variant_.prefetch_bytes);
    });
  }

  // Asks for the node's element of the tile of columns at `place`.
  void PrefetchColumns(const fold::Node& node, const Place& place, int ahead_bytes = 0) {
    if (VectorBytes(node.slot) > 0) PrefetchInput(node, ElementAddress(node, place), ahead_bytes);
  }

  Value* Entry(Value* array, Value* k, DType type = DType::kI64) {
    Value* entry =
        b_.CreateAlignedLoad(emitter_.ScalarType(type), Offset(array, k, SizeOf(type)), kUnaligned);
    return b_.CreateIntCast(entry, b_.getInt64Ty(), IsSigned(type));
  }

  // The vector whose positions are in `order` from `first` on. Lanes past `end` repeat the last.
  Place Ordered(Value* order, Value* first, Value* end) {
    Place place = {Int(0), Int(0)};
    for (int k = 0; k < lanes_; ++k) {
      place.depths.push_back(Entry(order, Min(b_.CreateAdd(first, Int(k)), LastBefore(end))));
    }
    return place;
  }

  Value* LastBefore(Value* end) { return b_.CreateSub(end, Int(1)); }

  // Calls `body` for each vector of the block's outputs, at one depth. The last may be partial.
  void ForEachColumnVector(Value* depth, const std::function<void(const Place&)>& body) {
    Value* vectors_end = RoundDown(count_, lanes_);
    For(Int(0), vectors_end, lanes_, [&](Value* output) { body({output, depth}); });
    For(vectors_end, count_, lanes_,
        [&](Value* output) { body({output, depth, LastBefore(b_.CreateSub(count_, output))}); });
  }

  Value* depth_ = nullptr;

 private:
  static constexpr int kLineBytes = 64;

  struct Strides {
    Value* across = nullptr;
    Value* along = nullptr;
  };

  Access AccessOf(int slot) const { return variant_.access[fold_.inputs()[slot].operand]; }
  bool SparesCaches(const fold::Node& node) const {
    return variant_.spares_caches && variant_.read_once[fold_.inputs()[node.slot].operand];
  }

  void PrefetchInput(const fold::Node& node, Value* address, int ahead_bytes) {
    Prefetch(address, ahead_bytes, /*keep=*/!SparesCaches(node));
  }

  Value*& LaneStride(Strides& strides) const {
    return variant_.form == Form::kRows ? strides.along : strides.across;
  }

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

  Value* ElementAddress(const fold::Node& node, Place place) {
    place.depth = place.rows.empty()
                      ? b_.CreateAdd(place.depth, DepthOf(b_.getInt32(node.element), place, Int(1)))
                      : place.rows[node.element];
    return TileAddress(node.slot, place);
  }

  Value* LoadInput(const fold::Node& node, const Place& place) {
    const fold::Input& input = fold_.inputs()[node.slot];
    const Access access = variant_.access[input.operand];
    Strides& strides = strides_[input.operand];
    const int size = SizeOf(input.dtype);
    const int parts = IsComplex(input.dtype) ? 2 : 1;
    const auto load = [&](Value* address, int vectors) {
      return b_.CreateAlignedLoad(emitter_.VectorType(node.type, vectors), address, kUnaligned);
    };
    if (access == Access::kInterleaved && place.last == nullptr) {
      return ShortRows(b_, emitter_.VectorType(node.type), variant_.tile * parts)
          .Column(TileAddress(node.slot, place), node.element * parts + node.part);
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
    if (variant_.form == Form::kRows || !place.depths.empty()) {
      Value* lanes = LaneNumbers();
      for (size_t k = 0; k < place.depths.size(); ++k)
        lanes = b_.CreateInsertElement(lanes, place.depths[k], k);
      start = b_.CreateAdd(start, b_.CreateMul(lanes, Splat(LaneStride(strides_[kIndexOperand]))));
    } else if (variant_.form == Form::kThinColumns) {
      start = b_.CreateAdd(
          start,
          b_.CreateAlignedLoad(indices, Offset(index_offsets_, place.output, 8), kUnaligned));
    }
    return b_.CreateAdd(start, DepthOf(position, place, stride));
  }

  // The bytes that one vector of an input spans, or 0 if its lanes are not close together.
  int VectorBytes(int slot) const {
    const Access access = AccessOf(slot);
    if (access == Access::kBroadcast || access == Access::kStrided) return 0;
    return lanes_ * SizeOf(fold_.inputs()[slot].dtype) * (access == Access::kAlternate ? 2 : 1);
  }

  // Visits the lines of a tile, if it were in one piece, that start within the node's vector.
  void ForEachLineOf(const fold::Node& node, const std::function<void(int)>& visit) const {
    const int bytes = VectorBytes(node.slot);
    for (int at = node.element * bytes; at < (node.element + 1) * bytes; ++at) {
      if (at % kLineBytes == 0) visit(at / kLineBytes);
    }
  }

  Value* first_index_ = nullptr;
  Value* index_offsets_ = nullptr;
  Values bases_;
  std::array<Strides, kIndexOperand + 1> strides_;
};

}  // namespace warpfold::cpu
