// Writes one of a kernel's Steps: what it reads from its Frame, and how it loads and joins states.
#pragma once

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Module.h>

#include <array>
#include <cstddef>
#include <functional>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "server/cpu/codegen/control_flow.h"
#include "server/cpu/codegen/vector_emitter.h"
#include "server/cpu/frame.h"
#include "server/cpu/schedule.h"
#include "server/fold/graph/usual_path.h"
#include "server/fold/language/value.h"

namespace warpfold::cpu {

// Inputs may lie at any address.
inline constexpr llvm::Align kUnaligned;

class StepBuilder : protected ControlFlow {
 public:
  // Starts the function `name`, which Return() ends.
  StepBuilder(const fold::Fold& fold, const Variant& variant, llvm::Module& module,
              const char* name)
      : ControlFlow(module.getContext()),
        fold_(fold),
        variant_(variant),
        lanes_(variant.lanes),
        emitter_(b_, variant.lanes),
        combine_(PathsOf(fold.Combine())) {
    auto* type = llvm::FunctionType::get(b_.getVoidTy(), {b_.getPtrTy()}, false);
    auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
    function->setDoesNotThrow();
    b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "entry", function));
    frame_ = function->getArg(0);
    states_ = Pointer(offsetof(Frame, states));
    pitch_ = Number(offsetof(Frame, pitch));
    count_ = Number(offsetof(Frame, count));
    for (const fold::Constant& param : fold_.params()) {
      const DType stored = fold::StoredAs(param.type);
      Value* value =
          Word(Pointer(offsetof(Frame, params)), std::ssize(params_), emitter_.ScalarType(stored));
      params_.push_back(Splat(b_.CreateTrunc(value, emitter_.ScalarType(param.type))));
    }
  }

 protected:
  void Return() { b_.CreateRetVoid(); }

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

  Value* LanesBetween(Value* first, Value* end) {
    Value* lanes = b_.CreateTrunc(LaneNumbers(), emitter_.VectorType(DType::kI32));
    const auto all = [&](Value* lane) { return Splat(b_.CreateTrunc(lane, b_.getInt32Ty())); };
    return b_.CreateAnd(b_.CreateICmpSGE(lanes, all(first)), b_.CreateICmpSLT(lanes, all(end)));
  }

  // The program's shortcuts, and last the program itself.
  static std::vector<fold::Program> PathsOf(fold::Program program) {
    std::vector<fold::Program> paths = fold::Shortcuts(program);
    paths.push_back(std::move(program));
    return paths;
  }

  // Each path runs only if the one before it raises its alarm. It reads its leaves anew, so that a
  // shortcut need keep nothing in registers for it.
  Values Emit(std::span<const fold::Program> paths, const VectorEmitter::Leaves& leaves = nullptr) {
    Values results = emitter_.Emit(paths[0], [&](const fold::Node& node, Value* position) {
      return node.op == fold::Op::kParam ? params_[node.slot] : leaves(node, position);
    });
    if (paths.size() == 1) return results;
    return Unless(results.back(), results, [&] { return Emit(paths.subspan(1), leaves); });
  }

  Values Combine(const Values& left, const Values& right) {
    return Emit(combine_, [&](const fold::Node& node, Value*) {
      return (node.op == fold::Op::kLeft ? left : right)[node.slot];
    });
  }

  Values Where(Value* mask, Values yes, const Values& no) {
    for (size_t k = 0; k < yes.size(); ++k) yes[k] = b_.CreateSelect(mask, yes[k], no[k]);
    return yes;
  }

  // Unless `keep` is set, the line goes no further than the first-level cache.
  void Prefetch(Value* address, int ahead_bytes, bool keep = true) {
    b_.CreateIntrinsic(llvm::Intrinsic::prefetch, {b_.getPtrTy()},
                       {Offset(address, Int(ahead_bytes), 1), /*write=*/b_.getInt32(0),
                        /*locality=*/b_.getInt32(keep ? 3 : 0), /*data=*/b_.getInt32(1)});
  }

  Value* FieldAddress(Value* states, int field) { return Offset(states, pitch_, field); }
  Value* FieldAddress(Value* states, int field, Value* k) {
    return Offset(FieldAddress(states, field), k, SizeOf(fold_.fields()[field].type));
  }

  Values LoadState(Value* states, Value* k) {
    Values state;
    for (int f = 0; const fold::Field& field : fold_.fields()) {
      state.push_back(b_.CreateAlignedLoad(emitter_.VectorType(field.type),
                                           FieldAddress(states, f++, k), kUnaligned));
    }
    return state;
  }

  void StoreState(Value* k, const Values& state) {
    for (int f = 0; f < std::ssize(state); ++f) {
      b_.CreateAlignedStore(state[f], FieldAddress(states_, f, k), kUnaligned);
    }
  }

  void JoinInto(Value* k, const Values& state) {
    StoreState(k, Combine(LoadState(states_, k), state));
  }

  // The same for the lanes from `first` up to `end` alone.
  void JoinLanesInto(Value* k, const Values& state, Value* first, Value* end) {
    const Values before = LoadState(states_, k);
    StoreState(k, Where(LanesBetween(first, end), Combine(before, state), before));
  }

  Values OutputAddresses() {
    Values addresses;
    for (int k = 0; k < std::ssize(fold_.outputs()); ++k) {
      addresses.push_back(Word(Pointer(offsetof(Frame, outputs)), k, b_.getPtrTy()));
    }
    return addresses;
  }

  // Stores the parts that finishing gives as a vector of each output, from element `k` on.
  void StoreResults(const Values& outputs, Value* k, const Values& parts) {
    auto part = parts.begin();
    for (size_t slot = 0; slot < outputs.size(); ++slot) {
      const DType type = fold_.outputs()[slot].dtype;
      Value* value = *part++;
      if (IsComplex(type)) {
        value = b_.CreateShuffleVector(value, *part++, llvm::createInterleaveMask(lanes_, 2));
      }
      b_.CreateAlignedStore(value, Offset(outputs[slot], k, SizeOf(type)), kUnaligned);
    }
  }

  // Joins each even lane with the next. The result has those of `low`, and then those of `high`.
  Values JoinNeighbours(const Values& low, const Values& high) {
    std::array<Values, 2> sides;
    for (size_t field = 0; field < low.size(); ++field) {
      for (const int side : {0, 1}) {
        sides[side].push_back(b_.CreateShuffleVector(low[field], high[field],
                                                     llvm::createStrideMask(side, 2, lanes_)));
      }
    }
    return Combine(sides[0], sides[1]);
  }

  Value* EveryNth(Value* vector, int start, int stride) {
    return b_.CreateShuffleVector(vector, llvm::createStrideMask(start, stride, lanes_));
  }

  const fold::Fold& fold_;
  const Variant variant_;
  const int lanes_;
  VectorEmitter emitter_;
  Value* states_ = nullptr;
  Value* count_ = nullptr;

 private:
  const std::vector<fold::Program> combine_;
  Value* frame_ = nullptr;
  Value* pitch_ = nullptr;
  Values params_;
};

}  // namespace warpfold::cpu
