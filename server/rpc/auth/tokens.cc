#include "server/rpc/auth/tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/status.h"

namespace warpfold {
namespace {

constexpr absl::string_view kScheme = "Bearer ";
constexpr absl::string_view kFull = "full";
constexpr absl::string_view kReadOnly = "read-only";

bool IsAccess(absl::string_view word) { return word == kFull || word == kReadOnly; }

}  // namespace

absl::StatusOr<Tokens> Tokens::Parse(absl::string_view text) {
  Tokens tokens;
  for (int number = 0; const absl::string_view line : absl::StrSplit(text, '\n')) {
    WF_RETURN_IF_ERROR(Within(absl::StrCat("line ", ++number), tokens.AddLine(line)));
  }
  if (tokens.entries_.empty()) return Invalid("it has no tokens");
  return tokens;
}

absl::StatusOr<Access> Tokens::Check(absl::string_view authorization) const {
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return absl::UnauthenticatedError(
        "this server needs a token: send the header `authorization: Bearer TOKEN`");
  }
  const Entry* entry =
      Find(DigestOf(absl::StripAsciiWhitespace(authorization.substr(kScheme.size()))));
  if (entry == nullptr) return absl::UnauthenticatedError("the token is not one of this server's");
  return entry->access;
}

Tokens::Digest Tokens::DigestOf(absl::string_view token) {
  Digest digest = {};
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

const Tokens::Entry* Tokens::Find(const Digest& digest) const {
  const Entry* found = nullptr;
  for (const Entry& entry : entries_) {
    if (CRYPTO_memcmp(entry.digest.data(), digest.data(), digest.size()) == 0) found = &entry;
  }
  return found;
}

absl::Status Tokens::AddLine(absl::string_view line) {
  std::vector<absl::string_view> words =
      absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
  words.erase(std::ranges::find(words, '#', &absl::string_view::front), words.end());
  if (words.empty()) return absl::OkStatus();

  // A script whose variable was empty must not make "read-only" a token with full access.
  if (words.size() > 2 || IsAccess(words[0]) || (words.size() == 2 && !IsAccess(words[1]))) {
    return Invalid("it must be `TOKEN`, `TOKEN full` or `TOKEN read-only`");
  }
  if (!std::ranges::all_of(words[0], absl::ascii_isgraph)) {
    return Invalid("a token may have only printable ASCII characters");
  }
  const Entry entry = {DigestOf(words[0]),
                       words.back() == kReadOnly ? Access::kReadOnly : Access::kFull};
  if (const Entry* same = Find(entry.digest); same != nullptr && same->access != entry.access) {
    return Invalid("an earlier line gives the same token other access");
  }
  entries_.push_back(entry);
  return absl::OkStatus();
}

}  // namespace warpfold
