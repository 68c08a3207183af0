#include "server/fold/fold.h"

#include <algorithm>
#include <iterator>
#include <type_traits>
#include <utility>

#include "server/fold/graph/usual_path.h"
#include "server/fold/tile.h"

namespace warpfold::fold {
namespace {

// The most code that still compiles quickly, counted in simple instructions.
constexpr int kBudget = 2400;

template <typename Visit>
void ForEachRoot(Draft& draft, Visit visit) {
  for (Field& field : draft.fields) {
    for (NodeId* root : {&field.identity, &field.take, &field.combine}) visit(*root);
  }
  for (Output& output : draft.outputs) std::ranges::for_each(output.parts, visit);
}

std::vector<NodeId> PartsOf(const std::vector<Output>& outputs) {
  std::vector<NodeId> parts;
  for (const Output& output : outputs) {
    parts.insert(parts.end(), output.parts.begin(), output.parts.end());
  }
  return parts;
}

// The roots of the code that is repeated for each element of a tile.
std::vector<NodeId> RootsOfElement(const Draft& draft) {
  std::vector<NodeId> roots;
  for (const Group& group : draft.groups) {
    for (const Field& field : std::span(draft.fields).subspan(group.first, group.size)) {
      roots.push_back(field.take);
      if (!group.tiled) roots.push_back(field.combine);
    }
  }
  return roots;
}

// Code that rarely runs takes time to compile too, but counts for less. Otherwise a few f64
// reductions together would get short tiles or unoptimised code.
int CostOf(const Program& program, size_t fields) {
  const auto cost = [](const Program& code) {
    return static_cast<int>(std::ssize(code.nodes) +
                            11 * std::ranges::count_if(code.nodes, IsLong));
  };
  const int usual = cost(UsualPath(program));
  return usual + (cost(program) - usual) / 4 + 4 * static_cast<int>(fields);
}

template <typename T>
void AppendBytes(std::string& key, const std::vector<T>& items, auto project) {
  const auto append = [&](auto value) {
    static_assert(std::has_unique_object_representations_v<decltype(value)>);
    key.append(reinterpret_cast<const char*>(&value), sizeof(value));
  };
  append(items.size());
  for (const T& item : items)
    std::apply([&](auto... values) { (append(values), ...); }, project(item));
}

std::string KeyOf(const std::vector<Node>& nodes, const Draft& draft) {
  std::string key;
  AppendBytes(key, nodes, [](const Node& n) {
    return std::tuple(n.op, n.type, n.part, n.slot, n.args, n.bits);
  });
  AppendBytes(key, draft.inputs, [](const Input& i) { return std::tuple(i.dtype, i.operand); });
  AppendBytes(key, draft.fields,
              [](const Field& f) { return std::tuple(f.identity, f.take, f.combine); });
  AppendBytes(key, draft.groups,
              [](const Group& g) { return std::tuple(g.size, g.tiled, g.precision); });
  AppendBytes(key, draft.outputs,
              [](const Output& o) { return std::tuple(o.dtype, o.parts.front(), o.parts.back()); });
  return key;
}

}  // namespace

std::vector<int> DropUnread(std::span<const Node> nodes, Draft& draft) {
  const Program finish = Extract(nodes, PartsOf(draft.outputs));
  std::vector<int> slots(draft.fields.size(), -1);
  std::vector<Field> fields;
  std::vector<Group> groups;
  for (const Group& group : draft.groups) {
    const auto reads_group = [&](const Node& node) {
      return node.op == Op::kLeft && node.slot >= group.first &&
             node.slot < group.first + group.size;
    };
    // Back ends need a state of at least one field.
    const bool last_chance = groups.empty() && &group == &draft.groups.back();
    const bool checked = draft.fields[group.first].checks_weights_of.has_value();
    if (!last_chance && !checked && std::ranges::none_of(finish.nodes, reads_group)) continue;
    groups.emplace_back(group).first = static_cast<int>(fields.size());
    for (int k = group.first; k < group.first + group.size; ++k) {
      slots[k] = static_cast<int>(fields.size());
      fields.push_back(draft.fields[k]);
    }
  }
  draft.fields = std::move(fields);
  draft.groups = std::move(groups);
  return slots;
}

Fold::Fold(const Graph& graph, const Draft& draft) : Fold(graph, draft, nullptr) {}

Fold::Fold(std::shared_ptr<const Body> body, std::vector<Constant> params)
    : body_(std::move(body)), params_(std::move(params)) {}

// Copies the nodes that the fold needs into a clean graph, where each uniform becomes a param. The
// copy is depth first, so equal folds get equal keys in whatever order their nodes were built.
Fold::Fold(const Graph& graph, const Draft& draft, const Fold* parent) {
  Body body = {.draft = draft};
  const std::vector<int> slots = DropUnread(graph.nodes(), body.draft);
  Graph clean;
  std::vector<NodeId> uniforms;
  Rewriter copy(graph.nodes(), clean, [&](NodeId id, const Node& node) -> std::optional<NodeId> {
    if (const std::optional<Constant> value = graph.UniformValue(id)) {
      uniforms.push_back(id);
      params_.push_back(*value);
      return clean.Leaf(Op::kParam, node.type, static_cast<int>(params_.size() - 1));
    }
    if (node.op != Op::kLeft && node.op != Op::kRight) return std::nullopt;
    return clean.Leaf(node.op, node.type, slots[node.slot]);
  });
  ForEachRoot(body.draft, [&](NodeId& root) { root = copy(root); });
  body.nodes.assign(clean.nodes().begin(), clean.nodes().end());
  body.derivation = graph.Derivation(uniforms);
  if (parent != nullptr) body.derivation = Compose(parent->body_->derivation, body.derivation);

  const std::vector<Field>& fields = body.draft.fields;
  std::vector<NodeId> roots;
  for (const Field& field : fields) {
    roots.insert(roots.end(), {field.identity, field.take, field.combine});
  }
  body.loop_size = UsualPath(Extract(body.nodes, roots)).nodes.size();
  std::ranges::copy(PartsOf(body.draft.outputs), std::back_inserter(roots));
  const Program all = Extract(body.nodes, roots);
  const Program usual = UsualPath(all);
  body.size = usual.nodes.size();
  body.uses_index = std::ranges::count(body.nodes, Op::kIndex, &Node::op) > 0;
  body.long_operations = static_cast<int>(std::ranges::count_if(usual.nodes, IsLong));
  body.cost = CostOf(all, fields.size());
  body.element_cost = CostOf(Extract(body.nodes, RootsOfElement(body.draft)), fields.size());
  body.key = KeyOf(body.nodes, body.draft);
  body_ = std::make_shared<const Body>(std::move(body));
}

Fold Fold::WithParams(std::span<const Constant> values) const {
  return {body_, RunOnHost(body_->derivation, values)};
}

Program Fold::ProgramOf(NodeId Field::* step) const {
  std::vector<NodeId> roots(fields().size());
  std::ranges::transform(fields(), roots.begin(), step);
  return Extract(body_->nodes, roots);
}

Program Fold::Identity() const { return ProgramOf(&Field::identity); }

Program Fold::Combine() const { return ProgramOf(&Field::combine); }

Program Fold::Finish() const { return Extract(body_->nodes, PartsOf(outputs())); }

Program Fold::Take(int tile, int narrowest_bytes, F64Speed speed) const {
  return TakeTile(body_->nodes, body_->draft, tile, narrowest_bytes, speed);
}

int Fold::AffordableTile(int wanted) const {
  int tile = 1;
  while (2 * tile <= std::min(wanted, kMaxTile) &&
         2 * tile * body_->element_cost + body_->cost <= kBudget)
    tile *= 2;
  return tile;
}

bool Fold::sprawling() const { return 2 * body_->cost > kBudget; }

Draft Fold::Reopen(Graph& graph) const {
  Rewriter copy(body_->nodes, graph, [&](NodeId, const Node& node) -> std::optional<NodeId> {
    if (node.op != Op::kParam) return std::nullopt;
    return graph.Uniform(params_[node.slot], node.slot);
  });
  Draft draft = body_->draft;
  ForEachRoot(draft, [&](NodeId& root) { root = copy(root); });
  return draft;
}

Fold Fold::Unfinished() const {
  Graph graph;
  Draft draft = Reopen(graph);
  draft.outputs.clear();
  for (int slot = 0; const Field& field : draft.fields) {
    draft.outputs.push_back({field.type, {graph.Leaf(Op::kLeft, field.type, slot++)}});
  }
  return {graph, draft, this};
}

Fold Fold::WithOutputs(size_t count) const {
  Graph graph;
  Draft draft = Reopen(graph);
  draft.outputs.resize(count, Output(draft.outputs.back()));
  return {graph, draft, this};
}

Fold Fold::Derive(const Program& element,
                  const std::function<Draft(Graph&, std::span<const NodeId>)>& build) const {
  Graph graph;
  Rewriter copy(element.nodes, graph, [&](NodeId, const Node& node) -> std::optional<NodeId> {
    if (node.op == Op::kParam) return graph.Uniform(params_[node.slot], node.slot);
    if (node.op != Op::kIndex) return std::nullopt;
    return graph.Convert(Op::kIndex, node.type, graph.Leaf(Op::kPosition, DType::kI32));
  });
  std::vector<NodeId> results = element.results;
  for (NodeId& result : results) result = copy(result);
  Draft draft = build(graph, results);
  draft.inputs = inputs();
  return {graph, draft, this};
}

Fold Fold::Merging() const {
  Graph graph;
  Draft draft = Reopen(graph);
  draft.inputs.clear();
  for (int slot = 0; Field & field : draft.fields) {
    draft.inputs.push_back({field.type, 0});
    field.take = graph.Leaf(Op::kInput, field.type, slot++);
  }
  for (Group& group : draft.groups) group.tiled = false;
  return {graph, draft, this};
}

Fold Fold::Joining() const {
  Graph graph;
  const Fold unfinished = Unfinished();
  Draft draft = unfinished.Reopen(graph);
  draft.inputs.clear();
  for (const int operand : {0, 1}) {
    for (const Field& field : draft.fields) draft.inputs.push_back({field.type, operand});
  }
  const std::vector<Node> nodes(graph.nodes().begin(), graph.nodes().end());
  Rewriter from_inputs(nodes, graph, [&](NodeId id, const Node& node) -> std::optional<NodeId> {
    if (graph.UniformValue(id)) return id;
    if (node.op != Op::kLeft && node.op != Op::kRight) return std::nullopt;
    const int first = node.op == Op::kLeft ? 0 : static_cast<int>(draft.fields.size());
    return graph.Leaf(Op::kInput, node.type, first + node.slot);
  });
  for (Field& field : draft.fields) field.take = from_inputs(field.combine);
  for (Group& group : draft.groups) group.tiled = false;
  return {graph, draft, &unfinished};
}

}  // namespace warpfold::fold
