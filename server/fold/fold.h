// A fold, ready for a back end: typed state, and the four programs that act on it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/dtype.h"
#include "server/fold/graph/graph.h"
#include "server/fold/graph/ir.h"

namespace warpfold::fold {

// The most elements in a tile. The catalogue's error bounds and scalings rely on it.
inline constexpr int kMaxTile = 16;

struct Input {
  DType dtype = DType::kF32;
  int operand = 0;  // The operand of the plan whose strides this input uses.
};

struct Field {
  DType type = DType::kF64;  // An integer type, f32 or f64.
  NodeId identity = kNoNode;
  NodeId take = kNoNode;  // Its value for one element or, in a tiled group, for a whole tile.
  NodeId combine = kNoNode;

  // If it is set, the field is a u8 that a negative or NaN weight makes 1, and this is the position
  // of the first reduction with those weights. The field is kept although no output reads it.
  std::optional<size_t> checks_weights_of;
};

// The arithmetic in which a tile computes its f64 sums of f32 terms. f32_tile.cc gives the errors.
// kFast is kF32, and also lets the pairs strategy add up far more than a tile's terms in f32.
enum class Precision : uint8_t { kFast, kF32, kPair, kF64 };

// Pairs of f32 are quicker than f64 only on a device whose f64 is slow.
enum class F64Speed { kFast, kSlow };

// A run of fields whose `combine`s refer only to each other.
struct Group {
  int first = 0;
  int size = 0;
  bool tiled = false;
  Precision precision = Precision::kF64;  // The least that keeps its error bound.
};

struct Output {
  DType dtype = DType::kF32;
  std::vector<NodeId> parts;  // The bytes to store: two nodes for a complex type, else one.
};

// A fold under construction. Its node ids refer to the builder's graph, and it may have fields that
// no output reads.
struct Draft {
  std::vector<Input> inputs;
  std::vector<Field> fields;
  std::vector<Group> groups;
  std::vector<Output> outputs;
  bool fragile = false;
};

// Drops the groups that no output reads. Gives each field's new slot, or -1 if it was dropped.
std::vector<int> DropUnread(std::span<const Node> nodes, Draft& draft);

// A kernel starts each state at Identity(), joins Take() of every tile into it with Combine(),
// joins states with Combine() in any order that it keeps fixed, and stores Finish().
//
// A fold is immutable. Copies share everything but params(), so copying is cheap.
class Fold {
 public:
  Fold(const Graph& graph, const Draft& draft);

  // The same fold and key, with params() computed from other values of the callers' params.
  // `values` is ParamValues() of a request that differs from the fused one only in those values,
  // and has the same ParamPattern(); see fusion.h. This also holds for a fold that came from
  // Unfinished(), Merging() or Joining().
  Fold WithParams(std::span<const Constant> values) const;

  // Each gives the fields in order. Take's tile has up to kMaxTile elements, in rising order of
  // their index; Graph explains `narrowest_bytes`.
  Program Identity() const;
  Program Take(int tile, int narrowest_bytes, F64Speed speed = F64Speed::kFast) const;
  Program Combine() const;

  // Gives the parts of all outputs in order.
  Program Finish() const;

  // The largest power of two up to `wanted` that keeps Take() quick to compile.
  int AffordableTile(int wanted) const;

  // Whether the fold is so large that a back end should favour a short compilation over fast code.
  bool sprawling() const;

  // Whether it has an uncompensated f64 sum. Such a sum keeps its error bound of 1e-12 only if the
  // kernel joins states in short chains.
  bool fragile() const { return body_->draft.fragile; }

  // This fold without its last step: it has one output for each field. Those outputs are the
  // partial state, and mean the same on every device.
  Fold Unfinished() const;

  // The fold that merges partial states and finishes them. It has one input for each field, all
  // with the strides of operand 0.
  Fold Merging() const;

  // The fold whose element is a pair of partial states, and whose outputs are their joined state.
  // It has one input for each field with the strides of operand 0, then the same with operand 1.
  Fold Joining() const;

  // This fold with copies of its last output, up to `count` in all. A task takes an array for each
  // output, so this is for the fold of a table whose state has more arrays than it has fields.
  Fold WithOutputs(size_t count) const;

  // Another fold of the same inputs. `element` comes from Take() for a tile of one. `build` is
  // given its results as the nodes of any element of a tile, and gives all of a draft but its
  // inputs.
  Fold Derive(const Program& element,
              const std::function<Draft(Graph&, std::span<const NodeId>)>& build) const;

  const std::vector<Input>& inputs() const { return body_->draft.inputs; }
  const std::vector<Field>& fields() const { return body_->draft.fields; }
  const std::vector<Group>& groups() const { return body_->draft.groups; }
  const std::vector<Output>& outputs() const { return body_->draft.outputs; }
  int long_operations() const { return body_->long_operations; }
  bool uses_index() const { return body_->uses_index; }

  // The kernel's run-time arguments: the values of the expressions that depend on no element.
  const std::vector<Constant>& params() const { return params_; }

  // Numbers of nodes: in the kernel, in the kernel without those that only Finish() needs, and in
  // the host's program that computes params(). Those that rarely run are not counted.
  size_t size() const { return body_->size; }
  size_t loop_size() const { return body_->loop_size; }
  size_t host_size() const { return body_->derivation.nodes.size(); }

  // Two folds have the same key exactly when they can use the same kernel. The values of params are
  // not in it.
  const std::string& key() const { return body_->key; }

 private:
  // All that does not depend on the values of params.
  struct Body {
    std::vector<Node> nodes;
    Draft draft;
    Program derivation;  // Computes params() from the values of the callers' params.
    bool uses_index = false;
    size_t size = 0;
    size_t loop_size = 0;
    int long_operations = 0;
    int cost = 0;
    int element_cost = 0;  // The part of `cost` that is repeated for each element of a tile.
    std::string key;
  };

  // `parent` is the fold that was reopened into `graph`, or null.
  Fold(const Graph& graph, const Draft& draft, const Fold* parent);
  Fold(std::shared_ptr<const Body> body, std::vector<Constant> params);

  Program ProgramOf(NodeId Field::* step) const;

  // Copies this fold into `graph`, so that another can be made from it.
  Draft Reopen(Graph& graph) const;

  std::shared_ptr<const Body> body_;
  std::vector<Constant> params_;
};

}  // namespace warpfold::fold
