// The bearer tokens that --token-file lists.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/engine/namespace.h"
#include "server/rpc/auth/access.h"

namespace warpfold {

// What a token stands for. The defaults are those of a server without tokens.
struct Grant {
  Access access = Access::kFull;
  Namespace space;
  std::string name;  // For the log. "line 3" if the file gives none.
};

// No error holds a token, nor any other word of the file. Safe to share between threads.
class Tokens {
 public:
  // Each line is blank, or a token and any of `full` or `read-only`, `name=`, `namespace=` and
  // `resident=`. A word that starts with # begins a comment. There must be at least one token.
  static absl::StatusOr<Tokens> Parse(absl::string_view text);

  // What the value of an `authorization` header allows, or UNAUTHENTICATED. The time that it takes
  // says nothing of the listed tokens' contents or lengths. The result lives as long as this.
  absl::StatusOr<const Grant*> Check(absl::string_view authorization) const;

  // Those that have a token.
  std::set<std::string> Namespaces() const;

  // The bytes of resident tensors that a namespace may hold, if any of its lines says.
  const std::map<std::string, int64_t>& quotas() const { return quotas_; }

 private:
  using Digest = std::array<unsigned char, 32>;

  struct Entry {
    Digest digest;
    Grant grant;
  };

  static Digest DigestOf(absl::string_view token);
  const Entry* Find(const Digest& digest) const;
  absl::Status AddLine(absl::string_view text, const std::string& place);

  std::vector<Entry> entries_;
  std::map<std::string, int64_t> quotas_;
};

}  // namespace warpfold
