// A fold, ready for a back end: typed state, and the four programs that act on it.
#pragma once

#include <cstdint>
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
  int operand = 0;  // Whose strides it follows in the plan.
};

struct Field {
  DType type = DType::kF64;  // An integer type, f32 or f64.
  NodeId identity = kNoNode;
  NodeId take = kNoNode;  // Its value for one element or, in a tiled group, for a whole tile.
  NodeId combine = kNoNode;
};

// A run of fields whose `combine`s refer only to each other.
struct Group {
  int first = 0;
  int size = 0;
  bool tiled = false;
};

struct Output {
  DType dtype = DType::kF32;
  std::vector<NodeId> parts;  // The bytes to store: two nodes for a complex type, else one.
};

// A fold in a graph of its builder's, which may hold uniforms and fields that nothing needs.
struct Draft {
  std::vector<Input> inputs;
  std::vector<Field> fields;
  std::vector<Group> groups;
  std::vector<Output> outputs;
  bool fragile = false;
};

// A kernel starts each state at Identity(), joins Take() of every tile into it with Combine(),
// joins states with Combine() in any order that it keeps fixed, and stores Finish().
class Fold {
 public:
  Fold(const Graph& graph, const Draft& draft);

  // Each gives the fields in order. Take's tile has up to kMaxTile elements, in rising order of
  // their index; Graph explains `narrowest_bytes`.
  Program Identity() const;
  Program Take(int tile, int narrowest_bytes) const;
  Program Combine() const;

  // Gives the parts of all outputs in order.
  Program Finish() const;

  // The largest power of two up to `wanted` that keeps Take() quick to compile.
  int AffordableTile(int wanted) const;

  // Whether the fold is so large that a back end should favour a short compilation over fast code.
  bool sprawling() const;

  // Whether it has a plain f64 sum that must stay within 1e-12, which only a short chain of joins
  // does.
  bool fragile() const { return draft_.fragile; }

  // This fold without its last step: it has one output for each field. Those outputs are the
  // partial state, and mean the same on every device.
  Fold Unfinished() const;

  // The fold that merges partial states and finishes them. It has one input for each field, all
  // with the strides of operand 0.
  Fold Merging() const;

  // The fold whose element is a pair of partial states, and whose outputs are their joined state.
  // It has one input for each field with the strides of operand 0, then the same with operand 1.
  Fold Joining() const;

  const std::vector<Input>& inputs() const { return draft_.inputs; }
  const std::vector<Field>& fields() const { return draft_.fields; }
  const std::vector<Output>& outputs() const { return draft_.outputs; }
  const std::vector<Constant>& params() const { return params_; }
  size_t size() const { return nodes_.size(); }
  size_t loop_size() const { return loop_size_; }  // Without the nodes that only Finish() needs.
  int long_operations() const { return long_operations_; }
  bool uses_index() const { return uses_index_; }

  // Equal for two folds just when one kernel serves both. The values of params are not in it.
  const std::string& key() const { return key_; }

 private:
  Program ProgramOf(NodeId Field::* step) const;
  Draft Reopen(Graph& graph) const;

  std::vector<Node> nodes_;
  Draft draft_;
  std::vector<Constant> params_;
  bool uses_index_ = false;
  size_t loop_size_ = 0;
  int long_operations_ = 0;
  int cost_ = 0;
  int element_cost_ = 0;  // The part of it that a tile repeats.
  std::string key_;
};

}  // namespace warpfold::fold
