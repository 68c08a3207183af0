#include "server/rpc/auth/token_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status.h"

namespace warpfold {
namespace {

constexpr size_t kLongestName = 64;

absl::Status WrongForm() {
  return Invalid(
      "it must be `TOKEN`, then `full` or `read-only` if any, then any of `name=NAME`, "
      "`namespace=NAME` and `resident=SIZE`");
}

absl::StatusOr<std::string> NameFrom(absl::string_view text, absl::string_view signs) {
  const auto plain = [&](char c) { return absl::ascii_isalnum(c) || absl::StrContains(signs, c); };
  if (text.empty() || text.size() > kLongestName || !std::ranges::all_of(text, plain)) {
    return Invalid("it must have 1 to ", kLongestName, " ASCII letters, digits and signs of `",
                   signs, "`");
  }
  return std::string(text);
}

// As the server's flags read a size.
absl::StatusOr<int64_t> SizeFrom(absl::string_view text) {
  absl::Status wrong = Invalid("it must be a whole number of bytes or of a unit, as in 10GiB");
  std::string digits(text);
  try {
    CLI::AsSizeValue(/*kb_is_1000=*/true)(digits);
  } catch (const CLI::ValidationError&) {
    return wrong;
  }
  int64_t bytes = 0;
  if (!absl::SimpleAtoi(digits, &bytes) || bytes < 0) return wrong;
  return bytes;
}

template <typename T>
absl::Status SetOnce(const char* what, std::optional<T>& field, absl::StatusOr<T> value) {
  if (field) return Invalid(what, " is given twice");
  WF_ASSIGN_OR_RETURN(field, Within(what, std::move(value)));
  return absl::OkStatus();
}

// Gives nothing if the word is no setting.
std::optional<absl::Status> AddSetting(absl::string_view word, TokenLine& line) {
  if (word == "full" || word == "read-only") {
    return SetOnce<Access>("access", line.access,
                           word == "full" ? Access::kFull : Access::kReadOnly);
  }
  if (absl::ConsumePrefix(&word, "name="))
    return SetOnce("name", line.name, NameFrom(word, "-_.@"));
  // It becomes part of the names of shared memory, where a dot ends it.
  if (absl::ConsumePrefix(&word, "namespace=")) {
    return SetOnce("namespace", line.space, NameFrom(word, "-_"));
  }
  if (absl::ConsumePrefix(&word, "resident=")) {
    return SetOnce("resident", line.resident_bytes, SizeFrom(word));
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<TokenLine> TokenLine::Parse(absl::string_view text) {
  std::vector<absl::string_view> words =
      absl::StrSplit(text, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
  words.erase(std::ranges::find(words, '#', &absl::string_view::front), words.end());
  if (words.empty()) return TokenLine();

  // A script whose variable was empty must not make "read-only" a token with full access.
  TokenLine line = {words.front()};
  if (AddSetting(line.token, line)) return WrongForm();
  if (!std::ranges::all_of(line.token, absl::ascii_isgraph)) {
    return Invalid("a token may have only printable ASCII characters");
  }
  for (const absl::string_view word : std::span(words).subspan(1)) {
    WF_RETURN_IF_ERROR(AddSetting(word, line).value_or(WrongForm()));
  }
  return line;
}

}  // namespace warpfold
