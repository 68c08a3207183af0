#include "server/fold/language/value.h"

#include <cmath>
#include <limits>

namespace warpfold::fold {
namespace {

using enum DType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool IsHalf(DType type) { return type == kF16 || type == kBF16; }

Constant ConstantOf(const Scalar& number) {
  constexpr std::array kTypes = {kI64, kU64, kF64};
  return Constant::Of(kTypes[number.index()], number);
}

NodeId IsNonzero(Graph& g, NodeId x) {
  return g.TypeOf(x) == kBool ? x : g.Not(g.BinaryWith(Op::kEq, x, 0));
}

NodeId Saturate(Graph& g, NodeId x, DType type) {
  const DType real = g.TypeOf(x);
  const double limit = std::ldexp(1.0, 8 * SizeOf(type) - (IsSigned(type) ? 1 : 0));
  const NodeId floor = g.Literal(real, IsSigned(type) ? -limit : 0.0);
  const NodeId ceiling = g.Literal(real, limit);
  const NodeId raised = g.Select(g.Binary(Op::kLt, x, floor), floor, x);
  const NodeId in_range = g.Select(g.Binary(Op::kLt, x, ceiling), raised, g.Literal(real, 0));
  return g.Select(g.Binary(Op::kLe, ceiling, x), Highest(g, type).node, g.Cast(type, in_range));
}

// Converts to f64 for RoundToOdd. In an integer of more than 53 bits, the low 11 are first replaced
// by one bit that says whether any was set. The conversion is then exact.
NodeId WidenToOdd(Graph& g, NodeId x) {
  const NodeId nearest = g.Cast(kF64, x);
  if (g.TypeOf(x) != kI64 && g.TypeOf(x) != kU64) return nearest;
  const NodeId low = g.BinaryWith(Op::kAnd, x, 0x7ff);
  const NodeId odd = g.BinaryWith(Op::kOr, g.Binary(Op::kSub, x, low), 0x800);
  const NodeId exact = g.Binary(Op::kOr, g.BinaryWith(Op::kEq, low, 0),
                                g.BinaryWith(Op::kLt, g.Math("fabs", nearest), 0x1p53));
  return g.Select(exact, nearest, g.Cast(kF64, odd));
}

// Converts to f32 by truncating, and sets the last bit if that was inexact. Rounding this to f16 or
// bf16 gives the same result as rounding `x` directly.
NodeId RoundToOdd(Graph& g, NodeId x) {
  if (g.TypeOf(x) == kF32) return x;
  const NodeId wide = WidenToOdd(g, x);
  const NodeId nearest = g.Cast(kF32, wide);
  const NodeId back = g.Cast(kF64, nearest);
  const NodeId rounded_up = g.Binary(Op::kLt, g.Math("fabs", wide), g.Math("fabs", back));
  const NodeId inexact = g.Not(g.Binary(Op::kEq, wide, back));
  const NodeId truncated =
      g.Binary(Op::kSub, g.Convert(Op::kBitcast, kU32, nearest), g.Cast(kU32, rounded_up));
  return g.Convert(Op::kBitcast, kF32, g.Binary(Op::kOr, truncated, g.Cast(kU32, inexact)));
}

NodeId EncodeHalf(Graph& g, NodeId x, DType type) {
  const NodeId single = RoundToOdd(g, x);
  NodeId bits = kNoNode;
  if (type == kF16) {
    bits = g.Convert(Op::kFloatToHalf, kU16, single);
  } else {
    const NodeId wide = g.Convert(Op::kBitcast, kU32, single);
    const NodeId odd = g.BinaryWith(Op::kAnd, g.BinaryWith(Op::kShr, wide, 16), 1);
    const NodeId rounded = g.Binary(Op::kAdd, g.BinaryWith(Op::kAdd, wide, 0x7fff), odd);
    bits = g.Cast(kU16, g.BinaryWith(Op::kShr, rounded, 16));
  }
  return g.Select(g.IsNan(single), g.Literal(kU16, int64_t{EncodeSmallFloat(type, NAN)}), bits);
}

NodeId Decode(Graph& g, NodeId bits, DType type) {
  const auto half = [&](NodeId x) { return g.Convert(Op::kHalfToFloat, kF32, x); };
  const auto shifted = [&](DType wide, int by) {
    return g.BinaryWith(Op::kShl, g.Cast(wide, bits), by);
  };
  switch (type) {
    case kBool:
      return IsNonzero(g, bits);
    case kF16:
      return half(bits);
    case kBF16:
      return g.Convert(Op::kBitcast, kF32, shifted(kU32, 16));
    case kF8E5M2:
      return half(shifted(kU16, 8));
    case kF8E4M3: {
      // With one more exponent bit this is an f16 whose bias is 8 too large.
      const NodeId sign = g.BinaryWith(Op::kAnd, shifted(kU16, 8), 0x8000);
      const NodeId magnitude = g.BinaryWith(Op::kAnd, shifted(kU16, 7), 0x3f80);
      const NodeId widened = g.Select(g.BinaryWith(Op::kEq, magnitude, 0x3f80),
                                      g.Literal(kU16, 0x7e00), g.Binary(Op::kOr, sign, magnitude));
      return g.BinaryWith(Op::kMul, half(widened), 256);
    }
    default:
      return bits;
  }
}

}  // namespace

DType HeldAs(DType type) { return IsHalf(type) || IsFloat8(type) ? kF32 : PartOf(type); }

DType StoredAs(DType type) {
  const bool as_bits = type == kBool || IsHalf(type) || IsFloat8(type);
  return as_bits ? UnsignedOfSize(SizeOf(type)) : PartOf(type);
}

Value Literal(Graph& graph, const Scalar& number) {
  const DType type = ConstantOf(number).type;
  return {type, graph.Literal(type, number), kNoNode, true};
}

Constant ParamValue(const Scalar& number) {
  Constant constant = ConstantOf(number);
  if (constant.type == kU64 && constant.bits >> 63 == 0) constant.type = kI64;
  return constant;
}

Value Param(Graph& graph, const Scalar& number, std::optional<int> source) {
  const Constant constant = ParamValue(number);
  return {constant.type, graph.Uniform(constant, source), kNoNode, true};
}

Value Lowest(Graph& graph, DType type) {
  if (IsFloat(type)) return {type, graph.Literal(HeldAs(type), -kInfinity)};
  return {type, graph.Literal(type, IsSigned(type) ? uint64_t{1} << (8 * SizeOf(type) - 1) : 0)};
}

Value Highest(Graph& graph, DType type) {
  if (IsFloat(type)) return {type, graph.Literal(HeldAs(type), kInfinity)};
  if (type == kBool) return {type, graph.Literal(type, 1)};
  return {type, graph.BinaryWith(Op::kXor, Lowest(graph, type).node, -1)};
}

Value Convert(Graph& graph, const Value& value, DType type) {
  if (value.type == type) return {type, value.node, value.imag};
  if (IsComplex(type)) {
    const DType part = PartOf(type);
    return {type, graph.Cast(part, value.node),
            IsComplex(value.type) ? graph.Cast(part, value.imag) : graph.Literal(part, 0)};
  }
  if (type == kBool) {
    const NodeId real = IsNonzero(graph, value.node);
    if (!IsComplex(value.type)) return {type, real};
    return {type, graph.Binary(Op::kOr, real, IsNonzero(graph, value.imag))};
  }
  if (IsHalf(type)) return {type, Decode(graph, EncodeHalf(graph, value.node, type), type)};
  if (IsInteger(type) && IsFloat(value.type)) return {type, Saturate(graph, value.node, type)};
  return {type, graph.Cast(type, value.node)};
}

Value Load(Graph& graph, int input, DType type) {
  const auto part = [&](uint8_t k) {
    return graph.Add({.op = Op::kInput, .type = StoredAs(type), .part = k, .slot = input});
  };
  if (IsComplex(type)) return {type, part(0), part(1)};
  return {IsFloat8(type) ? kF32 : type, Decode(graph, part(0), type)};
}

std::vector<NodeId> Store(Graph& graph, const Value& value, DType type) {
  if (IsHalf(type)) return {EncodeHalf(graph, value.node, type)};
  std::vector<NodeId> parts = Convert(graph, value, type).Parts();
  for (NodeId& part : parts) {
    const DType held = graph.TypeOf(part);
    if (IsFloat(held)) {
      // The select works on the bits, because a compiler may swap one float NaN for another.
      const DType bits = UnsignedOfSize(SizeOf(held));
      const NodeId nan = graph.Literal(bits, Constant::Of(held, double{NAN}).bits);
      part = graph.Select(graph.IsNan(part), nan, graph.Convert(Op::kBitcast, bits, part));
    } else if (held == kBool) {
      part = graph.Cast(kU8, part);
    }
  }
  return parts;
}

}  // namespace warpfold::fold
