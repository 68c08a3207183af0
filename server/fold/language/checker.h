// The type checker: an untyped tree and the names in scope to a value in a graph.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/fold/language/functions.h"
#include "server/fold/language/syntax.h"
#include "server/fold/language/value.h"

namespace warpfold::fold {

struct Scope {
  std::map<std::string, Value, std::less<>> values;
  std::vector<const Functions*> libraries;  // Searched in order, before PublicFunctions().
};

// An error starts with its column.
absl::StatusOr<Value> Check(Graph& graph, const Syntax& tree, const Scope& scope);

// Whether `name` is one of inf, nan, pi, true and false.
bool IsNamedConstant(std::string_view name);

}  // namespace warpfold::fold
