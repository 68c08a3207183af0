#include "server/fold/language/syntax.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::fold {
namespace {

struct Infix {
  std::string_view spelling;
  int precedence;
};

// C's binary operators. Longer spellings come first, so that the first match is the right one.
constexpr std::array<Infix, 18> kInfixes = {{
    {"||", 1},
    {"&&", 2},
    {"==", 6},
    {"!=", 6},
    {"<=", 7},
    {">=", 7},
    {"<<", 8},
    {">>", 8},
    {"|", 3},
    {"^", 4},
    {"&", 5},
    {"<", 7},
    {">", 7},
    {"+", 9},
    {"-", 9},
    {"*", 10},
    {"/", 10},
    {"%", 10},
}};

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

template <typename... Operands>
Syntax Operator(std::string_view spelling, int column, Operands... operands) {
  Syntax node = {.kind = Syntax::Kind::kOperator, .text = std::string(spelling), .column = column};
  (node.operands.push_back(std::move(operands)), ...);
  node.begin = std::min(column - 1, node.operands.front().begin);
  node.end = node.operands.back().end;
  return node;
}

// Parses by precedence climbing. `depth` is the number of parentheses, calls, prefix operators and
// conditionals that enclose the present position.
class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  absl::StatusOr<Syntax> Whole() {
    WF_ASSIGN_OR_RETURN(Syntax tree, Conditional(0));
    if (Rest().starts_with('=')) return Error("'=' is not an operator; to compare, write '=='");
    if (!Rest().empty()) return Expected("an operator");
    return tree;
  }

 private:
  absl::StatusOr<Syntax> Conditional(int depth) {
    WF_ASSIGN_OR_RETURN(Syntax condition, Binary(1, depth));
    const int column = Column();
    if (!Accept('?')) return condition;
    WF_ASSIGN_OR_RETURN(Syntax yes, Conditional(depth + 1));
    if (!Accept(':')) return Expected("':'");
    WF_ASSIGN_OR_RETURN(Syntax no, Conditional(depth + 1));
    return Operator("?", column, std::move(condition), std::move(yes), std::move(no));
  }

  absl::StatusOr<Syntax> Binary(int lowest_precedence, int depth) {
    WF_ASSIGN_OR_RETURN(Syntax left, Prefixed(depth));
    while (true) {
      if (Rest().starts_with("**")) return Error("'**' is not an operator; write pow(a, b)");
      const auto* infix = std::ranges::find_if(
          kInfixes, [&](const Infix& candidate) { return Rest().starts_with(candidate.spelling); });
      if (infix == kInfixes.end() || infix->precedence < lowest_precedence) return left;
      const int column = Column();
      position_ += infix->spelling.size();
      WF_ASSIGN_OR_RETURN(Syntax right, Binary(infix->precedence + 1, depth));
      left = Operator(infix->spelling, column, std::move(left), std::move(right));
    }
  }

  absl::StatusOr<Syntax> Prefixed(int depth) {
    const int column = Column();
    if (depth > kMaxExpressionDepth) {
      return Error(absl::StrCat("nested more than ", kMaxExpressionDepth, " deep"));
    }
    for (const std::string_view prefix : {"-", "+", "!", "~"}) {
      if (!Accept(prefix[0])) continue;
      WF_ASSIGN_OR_RETURN(Syntax operand, Prefixed(depth + 1));
      return Operator(prefix, column, std::move(operand));
    }
    if (Accept('(')) {
      WF_ASSIGN_OR_RETURN(Syntax inner, Conditional(depth + 1));
      if (!Accept(')')) return Expected("')'");
      inner.parenthesized = true;
      SetExtent(inner, column);
      return inner;
    }
    const char next = Rest().empty() ? '\0' : Rest()[0];
    if (absl::ascii_isdigit(next) || next == '.') return Number();
    if (IsWordCharacter(next)) return NameOrCall(depth);
    return Expected("a number, a name or '('");
  }

  absl::StatusOr<Syntax> NameOrCall(int depth) {
    Syntax node = {.kind = Syntax::Kind::kName, .text = std::string(Word()), .column = Column()};
    position_ += node.text.size();
    SetExtent(node, node.column);
    if (!Accept('(')) return node;
    node.kind = Syntax::Kind::kCall;
    if (!Accept(')')) {
      do {
        WF_ASSIGN_OR_RETURN(node.operands.emplace_back(), Conditional(depth + 1));
      } while (Accept(','));
      if (!Accept(')')) return Expected("',' or ')'");
    }
    SetExtent(node, node.column);
    return node;
  }

  absl::StatusOr<Syntax> Number() {
    const std::string_view rest = Rest();
    const bool hex = rest.starts_with("0x") || rest.starts_with("0X");
    const char* first = rest.data() + (hex ? 2 : 0);
    const char* last = rest.data() + rest.size();
    uint64_t integer = 0;
    double real = 0;
    const auto as_integer = std::from_chars(first, last, integer, hex ? 16 : 10);
    const auto as_real = std::from_chars(first, last, real,
                                         hex ? std::chars_format::hex : std::chars_format::general);
    const bool integral = as_integer.ptr == as_real.ptr;
    const auto [end, error] = integral ? as_integer : as_real;

    if (error == std::errc::result_out_of_range) {
      return Error(integral ? "the integer does not fit 64 bits; write it with a decimal point"
                            : "the number is outside the range of f64");
    }
    const bool well_formed = error == std::errc() &&
                             (absl::ascii_isxdigit(*first) || *first == '.') &&
                             (end == last || (!IsWordCharacter(*end) && *end != '.'));
    if (!well_formed) return Error(absl::StrCat(Quoted(Word()), " is not a number"));

    Syntax node = {.number = real, .column = Column()};
    if (integral) {
      const bool fits_signed = std::cmp_less_equal(integer, std::numeric_limits<int64_t>::max());
      node.number = fits_signed ? Scalar(static_cast<int64_t>(integer)) : Scalar(integer);
    }
    position_ += end - rest.data();
    SetExtent(node, node.column);
    return node;
  }

  // Records that the node's text runs from `column` to the present position.
  void SetExtent(Syntax& node, int column) const {
    node.begin = column - 1;
    node.end = static_cast<int>(position_);
  }

  // What is left after any white space.
  std::string_view Rest() {
    while (position_ < text_.size() && absl::ascii_isspace(text_[position_])) ++position_;
    return text_.substr(position_);
  }

  // The letters, digits and dots that come next.
  std::string_view Word() {
    const std::string_view rest = Rest();
    const auto* end =
        std::ranges::find_if_not(rest, [](char c) { return IsWordCharacter(c) || c == '.'; });
    return {rest.begin(), end};
  }

  bool Accept(char c) {
    if (!Rest().starts_with(c)) return false;
    ++position_;
    return true;
  }

  int Column() { return static_cast<int>(text_.size() - Rest().size()) + 1; }

  absl::Status Error(const std::string& cause) { return Invalid("column ", Column(), ": ", cause); }

  absl::Status Expected(const char* wanted) {
    const std::string_view found = Word().empty() ? Rest().substr(0, 1) : Word();
    return Error(absl::StrCat("expected ", wanted, " but found ",
                              found.empty() ? "the end" : Quoted(found)));
  }

  std::string_view text_;
  size_t position_ = 0;
};

}  // namespace

absl::StatusOr<Syntax> Parse(std::string_view text) {
  if (text.size() > kMaxExpressionBytes) {
    return Invalid("column ", kMaxExpressionBytes + 1, ": the expression has ", text.size(),
                   " bytes; the limit is ", kMaxExpressionBytes);
  }
  return Parser(text).Whole();
}

int CountNodes(const Syntax& tree) {
  int count = 1;
  for (const Syntax& operand : tree.operands) count += CountNodes(operand);
  return count;
}

bool Mentions(const Syntax& tree, std::string_view name) {
  if (tree.kind == Syntax::Kind::kName) return tree.text == name;
  return std::ranges::any_of(tree.operands, [&](const Syntax& s) { return Mentions(s, name); });
}

bool IsIdentifier(std::string_view text) {
  return !text.empty() && !absl::ascii_isdigit(text[0]) &&
         std::ranges::all_of(text, IsWordCharacter);
}

}  // namespace warpfold::fold
