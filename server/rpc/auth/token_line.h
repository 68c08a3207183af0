// One line of the token file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/rpc/auth/access.h"

namespace warpfold {

struct TokenLine {
  // An error shows no word of the line, since any of them may be a token in the wrong place.
  static absl::StatusOr<TokenLine> Parse(absl::string_view text);

  absl::string_view token;  // Borrows from the text. Empty if that is blank or a comment.
  std::optional<Access> access;
  std::optional<std::string> name;
  std::optional<std::string> space;
  std::optional<int64_t> resident_bytes;
};

}  // namespace warpfold
