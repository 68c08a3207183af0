#include "server/fold/selection_fold.h"

#include <array>
#include <vector>

#include "server/fold/catalogue/table.h"
#include "server/fold/graph/sorting.h"
#include "server/fold/language/functions.h"
#include "server/fold/sample.h"

namespace warpfold::fold {
namespace {

using enum DType;

constexpr int64_t kNoEntry = INT64_MIN;

// The low half of the word of element 0. Each later index has 2 less, and a sign bit adds 1.
constexpr int64_t kFirstLowHalf = 2 * kSelectionFoldIndices;

constexpr int32_t kNanKey = 0x7f800001;  // The bits of infinity, and 1.

// An i32 in the order of the values. Both zeros have 0, and NaN is above all numbers.
NodeId KeyOf(Graph& g, NodeId value) {
  if (g.TypeOf(value) == kI32) return value;
  if (g.TypeOf(value) == kU32) return g.BinaryWith(Op::kXor, g.Cast(kI32, value), INT32_MIN);
  const NodeId bits = g.Convert(Op::kBitcast, kI32, value);
  const NodeId size = g.BinaryWith(Op::kMin, g.BinaryWith(Op::kAnd, bits, INT32_MAX), kNanKey);
  return g.Select(g.BinaryWith(Op::kLt, value, 0), g.Unary(Op::kNeg, size), size);
}

NodeId ValueOf(Graph& g, NodeId key, DType type) {
  if (type == kI32) return key;
  if (type == kU32) return g.Cast(kU32, g.BinaryWith(Op::kXor, key, INT32_MIN));
  const NodeId negative = g.BinaryWith(Op::kOr, g.Unary(Op::kNeg, key), INT32_MIN);
  return g.Convert(Op::kBitcast, kF32, g.Select(g.BinaryWith(Op::kLt, key, 0), negative, key));
}

NodeId WordOf(Graph& g, NodeId value, bool smallest) {
  NodeId key = KeyOf(g, value);
  if (smallest) key = g.BinaryWith(Op::kXor, key, -1);
  NodeId word = g.BinaryWith(Op::kShl, g.Cast(kI64, key), 32);
  if (g.TypeOf(value) == kF32) {
    const NodeId sign = g.BinaryWith(Op::kShr, g.Convert(Op::kBitcast, kU32, value), 31);
    word = g.Binary(Op::kOr, word, g.Cast(kI64, sign));
  }
  const NodeId index = g.Convert(Op::kIndex, kI64, g.Leaf(Op::kPosition, kI32));
  return g.Binary(Op::kSub, g.BinaryWith(Op::kOr, word, kFirstLowHalf),
                  g.Binary(Op::kAdd, index, index));
}

// The key and the tag that a table has for the word of a value of this type.
std::array<NodeId, 2> EntryOf(Graph& g, NodeId word, DType type, bool smallest) {
  NodeId key = g.Cast(kI32, g.BinaryWith(Op::kShr, word, 32));
  if (smallest) key = g.BinaryWith(Op::kXor, key, -1);
  const std::array value = {Value{type, ValueOf(g, key, type)}};
  NodeId rank = CatalogueFunctions().at("rank").apply(g, value).node;
  if (smallest) rank = g.BinaryWith(Op::kXor, rank, ~uint64_t{0});

  // A tag keeps the sign only of a zero.
  NodeId low_half = g.Cast(kU64, g.Cast(kU32, word));
  low_half = g.Select(g.BinaryWith(Op::kEq, key, 0), low_half,
                      g.BinaryWith(Op::kAnd, low_half, ~uint64_t{1}));
  const NodeId tag = g.BinaryWith(Op::kAdd, low_half, HighestTag(0) - 1 - kFirstLowHalf);

  const NodeId none = g.BinaryWith(Op::kEq, word, kNoEntry);
  const NodeId zero = g.Literal(kU64, 0);
  return {g.Select(none, zero, rank), g.Select(none, zero, tag)};
}

}  // namespace

std::optional<Fold> SelectionAsFold(const Fold& selection, int64_t k) {
  if (k > kMaxTile) return std::nullopt;
  const Sample sample = NarrowestSample(selection, Table::kSelection);
  if (!sample.narrow) return std::nullopt;

  Fold fold = selection.Derive(sample.program, [&](Graph& g, std::span<const NodeId> element) {
    const NodeId value = element[0];
    const NodeId none = g.Literal(kI64, kNoEntry);
    const NodeId word = g.Select(element[1], WordOf(g, value, sample.smallest), none);

    std::vector<NodeId> left;
    std::vector<NodeId> right;
    for (int slot = 0; slot < k; ++slot) {
      left.push_back(g.Leaf(Op::kLeft, kI64, slot));
      right.push_back(g.Leaf(Op::kRight, kI64, slot));
    }
    const std::vector<NodeId> best = GreaterHalf(g, left, right);

    Draft draft = {.groups = {{.size = static_cast<int>(k), .tiled = true}}};
    draft.outputs.resize(2 * k);
    for (int slot = 0; slot < k; ++slot) {
      const NodeId take =
          g.Add({.op = Op::kRanked, .type = kI64, .slot = slot, .args = {word, none, kNoNode}});
      draft.fields.push_back({.type = kI64, .identity = none, .take = take, .combine = best[slot]});
      const auto [key, tag] = EntryOf(g, left[slot], g.TypeOf(value), sample.smallest);
      draft.outputs[slot] = {kU64, {key}};
      draft.outputs[k + slot] = {kU64, {tag}};
    }
    return draft;
  });
  if (fold.sprawling()) return std::nullopt;
  return fold;
}

}  // namespace warpfold::fold
