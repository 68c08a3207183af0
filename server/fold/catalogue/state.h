// The joint state of a request's reductions, in which equal accumulators appear once.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "server/fold/catalogue/accumulators.h"
#include "server/fold/fold.h"
#include "server/fold/language/checker.h"
#include "server/fold/language/value.h"

namespace warpfold::fold {

class StateBuilder {
 public:
  // A field in the language's terms. A complex one takes two slots, and a bool is kept as a u8.
  struct Variable {
    std::string name;
    Value identity;  // Has the variable's type.
    Value take;
  };

  // Gives the variables' combined values, from a scope in which a.NAME and b.NAME are defined.
  using Combiner = std::function<absl::StatusOr<std::vector<Value>>(Scope& scope)>;

  StateBuilder(Graph& graph, Draft& draft) : graph_(graph), draft_(draft) {}

  // Adds a group of variables, unless an equal one is there, and defines their names in `scope`
  // for finishing.
  absl::Status AddGroup(std::span<const Variable> variables, bool tiled, const Combiner& combine,
                        Scope& scope);

  // Evaluates a formula of the catalogue's over the elements for which `keep` is true.
  // `inputs` is the operation's input type, which decides how carefully sums are kept.
  Value Evaluate(const Syntax& formula, Scope scope, NodeId keep, DType inputs);

 private:
  Value Accumulate(const Accumulator& accumulator, Scope scope, NodeId keep);
  Functions TileFunctions(NodeId keep);
  Value Read(Op side, DType type, int slot);
  void Define(std::span<const Variable> variables, Op side, int first, const char* prefix,
              Scope& scope);
  bool Matches(const Group& group, std::span<const Field> fields, int first) const;

  Graph& graph_;
  Draft& draft_;
};

}  // namespace warpfold::fold
