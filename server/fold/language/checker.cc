#include "server/fold/language/checker.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "common/status.h"
#include "common/text.h"
#include "server/fold/language/operators.h"

namespace warpfold::fold {
namespace {

struct NamedConstant {
  std::string_view name;
  DType type;
  double value;
};

constexpr std::array<NamedConstant, 5> kNamedConstants = {{
    {"inf", DType::kF64, std::numeric_limits<double>::infinity()},
    {"nan", DType::kF64, std::numeric_limits<double>::quiet_NaN()},
    {"pi", DType::kF64, std::numbers::pi},
    {"true", DType::kBool, 1},
    {"false", DType::kBool, 0},
}};

absl::StatusOr<Value> Resolve(Graph& graph, const std::string& name, const Scope& scope) {
  if (const auto found = scope.values.find(name); found != scope.values.end()) return found->second;
  const auto* constant = std::ranges::find(kNamedConstants, name, &NamedConstant::name);
  if (constant != kNamedConstants.end()) {
    return Value{constant->type, graph.Literal(constant->type, constant->value), kNoNode, true};
  }
  constexpr size_t kLongestList = 200;
  std::string known;
  for (const auto& [candidate, value] : scope.values) {
    if (known.size() < kLongestList) absl::StrAppend(&known, candidate, ", ");
  }
  return Invalid("unknown name ", Quoted(name), "; here you can use ", known,
                 "or a name from params");
}

const Function* FindFunction(const std::string& name, const Scope& scope) {
  for (const Functions* library : scope.libraries) {
    if (const auto found = library->find(name); found != library->end()) return &found->second;
  }
  const auto found = PublicFunctions().find(name);
  return found == PublicFunctions().end() ? nullptr : &found->second;
}

absl::StatusOr<Value> Apply(Graph& graph, const Syntax& tree, std::span<const Value> operands,
                            const Scope& scope) {
  if (tree.kind == Syntax::Kind::kNumber) return Literal(graph, tree.number);
  if (tree.kind == Syntax::Kind::kName) return Resolve(graph, tree.text, scope);

  const bool weak = std::ranges::all_of(operands, &Value::weak);
  if (tree.kind == Syntax::Kind::kOperator) {
    WF_ASSIGN_OR_RETURN(Value value, ApplyOperator(graph, tree.text, operands));
    value.weak = weak;
    return value;
  }

  const Function* function = FindFunction(tree.text, scope);
  if (function == nullptr) return Invalid("unknown function ", Quoted(tree.text));
  if (std::ssize(operands) != function->arity) {
    return Invalid(tree.text, " takes ", function->arity,
                   function->arity == 1 ? " argument" : " arguments", ", not ", operands.size());
  }
  for (const Value& operand : operands) {
    if (IsComplex(operand.type) && !function->takes_complex) {
      return Invalid(tree.text, " needs real numbers but has ", Name(operand.type),
                     "; take real(), imag() or abs() first");
    }
  }
  Value value = function->apply(graph, operands);
  value.weak = weak && function->keeps_weak;
  return value;
}

}  // namespace

absl::StatusOr<Value> Check(Graph& graph, const Syntax& tree, const Scope& scope) {
  std::vector<Value> operands;
  for (const Syntax& operand : tree.operands) {
    WF_ASSIGN_OR_RETURN(operands.emplace_back(), Check(graph, operand, scope));
  }
  absl::StatusOr<Value> value = Apply(graph, tree, operands, scope);
  if (!value.ok()) return Within(absl::StrCat("column ", tree.column), value.status());
  return value;
}

bool IsNamedConstant(std::string_view name) {
  return std::ranges::count(kNamedConstants, name, &NamedConstant::name) > 0;
}

}  // namespace warpfold::fold
