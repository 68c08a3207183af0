#include "server/fold/sample.h"

#include <array>
#include <optional>

#include "server/fold/language/functions.h"

namespace warpfold::fold {
namespace {

using enum DType;

constexpr int kNarrowBytes = 4;

bool IsConstant(const Node& node, uint64_t bits) {
  return node.op == Op::kConstant && node.bits == bits;
}

// Whether an element's second field, `mark`, is 0 unless `condition` holds. If not, the condition
// is no filter, but part of a map.
bool Filters(const Graph& graph, NodeId condition, NodeId mark) {
  Graph without;
  const NodeId never = without.Literal(kBool, 0);
  Rewriter copy(graph.nodes(), without, [&](NodeId id, const Node&) {
    return id == condition ? std::optional(never) : std::nullopt;
  });
  const NodeId result = copy(mark);
  return IsConstant(without.nodes()[result], 0);
}

// The narrow node whose rank is `key`. The graph shares equal nodes, so ranking the right one again
// gives that very node.
std::optional<NodeId> Unranked(Graph& graph, NodeId key) {
  const Function& rank = CatalogueFunctions().at("rank");
  for (NodeId id = 0; id < key; ++id) {
    const std::array value = {Value{graph.TypeOf(id), id}};
    if (SizeOf(value[0].type) > kNarrowBytes || rank.apply(graph, value).node != key) continue;
    const DType type = value[0].type;
    return graph.Cast(IsFloat(type) ? kF32 : IsSigned(type) ? kI32 : kU32, id);
  }
  return std::nullopt;
}

// The narrow node of which `value` is the f64.
std::optional<NodeId> Unwidened(Graph& graph, NodeId value) {
  const Node node = graph.nodes()[value];
  if (node.op != Op::kCast || node.type != kF64) return std::nullopt;
  const DType type = graph.TypeOf(node.args[0]);
  if (SizeOf(type) > kNarrowBytes) return std::nullopt;
  return graph.Cast(type == kBool ? kU8 : type, node.args[0]);
}

}  // namespace

Sample WideSample(const Fold& fold) {
  Sample sample = {fold.Take(1, kNarrowBytes)};
  std::vector<NodeId>& results = sample.program.results;
  if (results.size() == 1) results.push_back(results.front());  // A sketch reads no mark.
  return sample;
}

Sample NarrowestSample(const Fold& fold, Table::Kind kind) {
  // Narrowed arithmetic would hide the forms that this looks for.
  const Program take = fold.Take(1, /*narrowest_bytes=*/8);
  Graph graph;
  Rewriter copy(take.nodes, graph);
  const auto node = [&](NodeId id) { return graph.nodes()[id]; };

  // Both fields are 0 for an element that is filtered out.
  NodeId field = copy(take.results[0]);
  const NodeId mark = copy(take.results[1]);
  NodeId kept = graph.Literal(kBool, 1);
  while (node(field).op == Op::kSelect && IsConstant(node(node(field).args[2]), 0) &&
         Filters(graph, node(field).args[0], mark)) {
    kept = graph.Binary(Op::kAnd, kept, node(field).args[0]);
    field = node(field).args[1];
  }

  Sample sample = {.narrow = true};
  std::optional<NodeId> value;
  if (kind == Table::kHistogram) {
    value = Unwidened(graph, field);
  } else {
    const Node top = node(field);
    sample.smallest = top.op == Op::kXor && IsConstant(node(top.args[1]), ~uint64_t{0});
    value = Unranked(graph, sample.smallest ? top.args[0] : field);
  }
  if (!value) return WideSample(fold);

  const bool weighted = kind == Table::kHistogram && graph.TypeOf(mark) == kU64;
  Graph narrowed(kNarrowBytes);
  Rewriter narrow(graph.nodes(), narrowed);
  const std::array results = {narrow(*value), narrow(weighted ? mark : kept)};
  sample.program = Extract(narrowed.nodes(), results);
  return sample;
}

}  // namespace warpfold::fold
