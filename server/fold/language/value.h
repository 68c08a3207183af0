// Values of the expression language, and their conversions between types and to and from memory.
#pragma once

#include <optional>
#include <vector>

#include "common/dtype.h"
#include "common/element.h"
#include "server/fold/graph/graph.h"

namespace warpfold::fold {

// f16 and bf16 values are held exactly in f32 nodes, and a complex value in two nodes.
struct Value {
  DType type = DType::kBool;
  NodeId node = kNoNode;
  NodeId imag = kNoNode;
  bool weak = false;  // Made of literals and params alone: it takes on its partner's type.

  bool operator==(const Value&) const = default;
  Value Real() const { return {PartOf(type), node}; }
  Value Imag() const { return {PartOf(type), imag}; }
  std::vector<NodeId> Parts() const {
    return IsComplex(type) ? std::vector{node, imag} : std::vector{node};
  }
};

// The type of the nodes that hold a value of `type`.
DType HeldAs(DType type);

// The type of the nodes that hold its bytes in memory.
DType StoredAs(DType type);

Value Literal(Graph& graph, const Scalar& number);

// A param's number as an i64, a u64 or an f64. An integer is a u64 only if it does not fit an i64,
// however the caller sent it.
Constant ParamValue(const Scalar& number);

// A weak value that is passed to the kernel at run time. Graph::Uniform explains `source`.
Value Param(Graph& graph, const Scalar& number, std::optional<int> source = std::nullopt);

Value Lowest(Graph& graph, DType type);
Value Highest(Graph& graph, DType type);

// Floats round once, to the nearest even. A float becomes an integer by truncating and saturating,
// with NaN as 0. Integers wrap. A complex value converts only to a complex type or to bool.
Value Convert(Graph& graph, const Value& value, DType type);

// The present element of an input. The 8-bit floats become f32.
Value Load(Graph& graph, int input, DType type);

// The nodes to store for `value` as an element of `type`. A NaN becomes the canonical one.
std::vector<NodeId> Store(Graph& graph, const Value& value, DType type);

}  // namespace warpfold::fold
