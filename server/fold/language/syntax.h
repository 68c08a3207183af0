// The expression language's grammar: text to an untyped tree.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/element.h"

namespace warpfold::fold {

inline constexpr int kMaxExpressionBytes = 4096;
inline constexpr int kMaxExpressionDepth = 64;

struct Syntax {
  enum class Kind { kNumber, kName, kOperator, kCall };

  Kind kind = Kind::kNumber;
  std::string text;  // The name, the function, or the operator ("?" for the conditional).
  Scalar number;
  std::vector<Syntax> operands;
  int column = 1;  // Of the number, the name or the operator, in bytes from 1.

  // The node was parsed from the bytes [begin, end) of the text, with any parentheses around it.
  int begin = 0;
  int end = 0;
  bool parenthesized = false;
};

// An error starts with its column, counted in bytes from 1.
absl::StatusOr<Syntax> Parse(std::string_view text);

int CountNodes(const Syntax& tree);
bool Mentions(const Syntax& tree, std::string_view name);
bool IsIdentifier(std::string_view text);

}  // namespace warpfold::fold
