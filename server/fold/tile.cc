#include "server/fold/tile.h"

#include <algorithm>
#include <deque>
#include <optional>
#include <vector>

#include "server/fold/f32_tile.h"
#include "server/fold/graph/sorting.h"
#include "server/fold/language/functions.h"

namespace warpfold::fold {
namespace {

// Builds the nodes that compute the state of a tile, once its number of elements is known.
class TileExpander {
 public:
  TileExpander(std::span<const Node> nodes, int tile, Graph& graph)
      : nodes_(nodes), tile_(tile), graph_(graph) {
    for (int position = 0; position < tile; ++position) {
      elements_.emplace_back(nodes, graph, [this, position](NodeId, const Node& node) {
        return Replace(node, position);
      });
    }
  }

  std::vector<NodeId> StateOf(const Group& group, std::span<const Field> fields, F64Speed speed) {
    constexpr int kShortestF32Tile = 4;  // A shorter one saves too little.
    fields = fields.subspan(group.first, group.size);
    std::vector<NodeId> state = Tree(group, fields, 0, group.tiled ? 1 : tile_);
    const Precision most = speed == F64Speed::kSlow ? Precision::kPair : Precision::kF32;
    if (!group.tiled || group.precision > most || tile_ < kShortestF32Tile) return state;
    const std::optional<F32State> quick =
        TakeInF32(nodes_, fields, group.precision, elements_, graph_);
    if (!quick) return state;
    const NodeId out_of_range = Rarely(graph_, graph_.Not(quick->in_range));
    for (int k = 0; k < group.size; ++k) {
      state[k] = graph_.Select(out_of_range, state[k], quick->fields[k]);
    }
    return state;
  }

 private:
  // Whether it multiplies two f32 in f64, which is exact.
  bool IsWidenedProduct(const Node& term) const {
    return term.op == Op::kMul && term.type == DType::kF64 &&
           std::ranges::all_of(term.operands(), [&](NodeId factor) {
             return nodes_[factor].op == Op::kCast &&
                    nodes_[nodes_[factor].args[0]].type == DType::kF32;
           });
  }

  // Joins the elements' states as a balanced tree, which has less rounding error and less latency
  // than joining them one after another.
  std::vector<NodeId> Tree(const Group& group, std::span<const Field> fields, int begin, int end) {
    std::vector<NodeId> state;
    if (end - begin == 1) {
      for (const Field& field : fields) state.push_back(elements_[begin](field.take));
      return state;
    }
    const std::vector<NodeId> left = Tree(group, fields, begin, (begin + end) / 2);
    const std::vector<NodeId> right = Tree(group, fields, (begin + end) / 2, end);
    Rewriter combine(nodes_, graph_, [&](NodeId, const Node& node) -> std::optional<NodeId> {
      if (node.op != Op::kLeft && node.op != Op::kRight) return std::nullopt;
      return (node.op == Op::kLeft ? left : right)[node.slot - group.first];
    });
    for (const Field& field : fields) state.push_back(combine(field.combine));
    return state;
  }

  // Whether a sum can take in the term by a fused multiply-add. It can if the product is exact
  // anyway, or if the term asks for that by being fma(a, b, 0).
  bool MayFuse(const Node& term) const {
    if (term.op == Op::kMath && term.args[2] != kNoNode) {
      return nodes_[term.args[2]] == Node{.type = term.type};
    }
    return IsWidenedProduct(term);
  }

  NodeId Across(Op op, NodeId term, int begin, int end) {
    if (end - begin == 1) return elements_[begin](term);
    if (op == Op::kAdd && end - begin <= kFusedChain && MayFuse(nodes_[term])) {
      const auto factor = [&](int k) { return elements_[end - 1](nodes_[term].args[k]); };
      const NodeId others = Across(op, term, begin, end - 1);
      const NodeId first = factor(0);
      return graph_.Math("fma", first, factor(1), others);
    }
    const NodeId left = Across(op, term, begin, (begin + end) / 2);
    return graph_.Binary(op, left, Across(op, term, (begin + end) / 2, end));
  }

  NodeId Chain(const Node& node, int end) {
    NodeId sum = elements_[0](node.args[2]);
    for (int k = 0; k < end; ++k) {
      const NodeId first = elements_[k](node.args[0]);
      sum = graph_.Math("fma", first, elements_[k](node.args[1]), sum);
    }
    return sum;
  }

  std::vector<NodeId> InOrder(NodeId term) {
    std::vector<NodeId> values(tile_);
    for (int k = 0; k < tile_; ++k) values[k] = elements_[k](term);
    return Sorted(graph_, std::move(values));
  }

  std::optional<NodeId> Replace(Node node, int position) {
    switch (node.op) {
      case Op::kPosition:
        return graph_.Literal(node.type, position);
      case Op::kInput:
        node.element = position;
        return graph_.Add(node);
      case Op::kAcross:
        return Across(static_cast<Op>(node.slot), node.args[0], 0, tile_);
      case Op::kChain:
        return Chain(node, tile_);
      case Op::kBefore:
        return Chain(node, position);
      case Op::kRanked:
        return node.slot < tile_ ? InOrder(node.args[0])[node.slot] : elements_[0](node.args[1]);
      case Op::kFirst: {
        NodeId first = graph_.Literal(node.type, 0);
        for (int k = tile_ - 1; k >= 0; --k) {
          const NodeId passes = elements_[k](node.args[1]);
          first = graph_.Select(passes, elements_[k](node.args[0]), first);
        }
        return first;
      }
      default:
        return std::nullopt;
    }
  }

  std::span<const Node> nodes_;
  int tile_;
  Graph& graph_;
  std::deque<Rewriter> elements_;
};

}  // namespace

Program TakeTile(std::span<const Node> nodes, const Draft& draft, int tile, int narrowest_bytes,
                 F64Speed speed) {
  Graph graph(narrowest_bytes);
  TileExpander expander(nodes, tile, graph);
  std::vector<NodeId> state;
  for (const Group& group : draft.groups) {
    const std::vector<NodeId> part = expander.StateOf(group, draft.fields, speed);
    state.insert(state.end(), part.begin(), part.end());
  }
  return Extract(graph.nodes(), state);
}

}  // namespace warpfold::fold
