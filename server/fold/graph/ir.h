// The typed tree that back ends translate, flattened into straight-line code.
//
// Node types are bool, the integers, f32 and f64. Small floats, complex numbers and every case
// that hardware leaves undefined have been lowered away, so each node is one plain instruction
// with one result on every device.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "common/dtype.h"
#include "common/element.h"

namespace warpfold::fold {

using NodeId = int32_t;
inline constexpr NodeId kNoNode = -1;

enum class Op : uint8_t {
  kConstant,  // `bits`.
  kParam,     // Run-time value number `slot`.
  kInput,     // Half `part` of the tile's element number `element` of input `slot`.
  kLeft,      // Field `slot` of the first state: `a` in combine, the only one in finish.
  kRight,     // Field `slot` of the second state.
  kOfSide,    // Value `slot` of the row of a pair, or if `part` is 1 of its query. See pair_fold.h.
  kCount,     // How many elements each output has.
  kIndex,     // The index `i` of the tile's element number args[0], an i32 that may be any value.

  // These describe a tile of any size. Fold::Take expands them, so back ends never see them.
  kPosition,  // The number of the present element.
  kAcross,    // args[0] of all elements, joined by Op(slot).
  kFirst,     // args[0] of the first element whose args[1] is true, else 0.
  kChain,     // args[2], to which each element in turn adds args[0] * args[1] with one rounding.
  kBefore,    // That chain as the present element finds it.
  kRanked,    // Number `slot` of all elements' args[0] in falling order; past their end, args[1].

  kCast,  // Integers wrap. A float is within the range of the integer it becomes. Never to bool.
  kBitcast,
  kHalfToFloat,  // From the bits of an f16, in a u16.
  kFloatToHalf,  // To them, rounding to the nearest even.
  kNeg,
  kAdd,  // Integer arithmetic wraps.
  kSub,
  kMul,
  kDiv,  // Floats only.
  kRem,  // Integers only. The divisor is neither 0 nor -1.
  kMin,  // NaN if either is. -0 is less than +0.
  kMax,
  kAnd,
  kOr,
  kXor,
  kShl,  // The count is less than the type's width.
  kShr,  // Arithmetic for signed types.
  kEq,
  kLt,
  kLe,
  kSelect,
  kRarely,  // args[0], a bool that is seldom true. usual_path.h says what back ends make of that.
  kMath,    // MathFunctions()[slot], on floats.
};

struct Node {
  Op op = Op::kConstant;
  DType type = DType::kBool;
  uint8_t part = 0;
  uint8_t element = 0;
  int32_t slot = 0;
  std::array<NodeId, 3> args = {kNoNode, kNoNode, kNoNode};
  uint64_t bits = 0;

  bool operator==(const Node&) const = default;
  std::span<const NodeId> operands() const {
    size_t count = 0;
    while (count < args.size() && args[count] != kNoNode) ++count;
    return {args.data(), count};
  }
};

// Every node comes after its operands.
struct Program {
  std::vector<Node> nodes;
  std::vector<NodeId> results;
};

// A value of a node's type: its bytes, zero-extended.
struct Constant {
  DType type = DType::kBool;
  uint64_t bits = 0;

  // Converts as kCast does.
  static Constant Of(DType type, const Scalar& value);
  Scalar value() const;
};

// A function of the C math library.
struct MathFunction {
  const char* name;  // Of its f64 form. The f32 form has an "f" appended.
  int arity;
  double (*host)(double, double, double);
};

std::span<const MathFunction> MathFunctions();

// Whether the function has one result, to the bit, on every device.
bool IsCorrectlyRounded(const MathFunction& function);

// Whether compilers expand the node into many instructions.
bool IsLong(const Node& node);

// Runs an operation from kCast onward on the host. This is the definition that back ends follow.
Constant Evaluate(const Node& node, std::span<const Constant> operands);

}  // namespace warpfold::fold
