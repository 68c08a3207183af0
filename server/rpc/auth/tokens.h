// The bearer tokens that --token-file lists.
#pragma once

#include <array>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/rpc/auth/access.h"

namespace warpfold {

// No error holds a token. Safe to share between threads.
class Tokens {
 public:
  // Each line is `TOKEN`, `TOKEN full`, `TOKEN read-only` or blank. A word that starts with #
  // begins a comment. There must be at least one token.
  static absl::StatusOr<Tokens> Parse(absl::string_view text);

  // What the value of an `authorization` header allows, or UNAUTHENTICATED. The time that it takes
  // says nothing of the listed tokens' contents or lengths.
  absl::StatusOr<Access> Check(absl::string_view authorization) const;

 private:
  using Digest = std::array<unsigned char, 32>;

  struct Entry {
    Digest digest;
    Access access;
  };

  static Digest DigestOf(absl::string_view token);
  const Entry* Find(const Digest& digest) const;
  absl::Status AddLine(absl::string_view line);

  std::vector<Entry> entries_;
};

}  // namespace warpfold
