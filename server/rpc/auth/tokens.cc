#include "server/rpc/auth/tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "server/rpc/auth/token_line.h"

namespace warpfold {
namespace {

constexpr absl::string_view kScheme = "Bearer ";

}  // namespace

absl::StatusOr<Tokens> Tokens::Parse(absl::string_view text) {
  Tokens tokens;
  for (int number = 0; const absl::string_view line : absl::StrSplit(text, '\n')) {
    const std::string place = absl::StrCat("line ", ++number);
    WF_RETURN_IF_ERROR(Within(place, tokens.AddLine(line, place)));
  }
  if (tokens.entries_.empty()) return Invalid("it has no tokens");
  return tokens;
}

absl::StatusOr<const Grant*> Tokens::Check(absl::string_view authorization) const {
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return absl::UnauthenticatedError(
        "this server needs a token: send the header `authorization: Bearer TOKEN`");
  }
  const Entry* entry =
      Find(DigestOf(absl::StripAsciiWhitespace(authorization.substr(kScheme.size()))));
  if (entry == nullptr) return absl::UnauthenticatedError("the token is not one of this server's");
  return &entry->grant;
}

std::set<std::string> Tokens::Namespaces() const {
  std::set<std::string> names;
  for (const Entry& entry : entries_) names.insert(entry.grant.space.name);
  return names;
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

absl::Status Tokens::AddLine(absl::string_view text, const std::string& place) {
  WF_ASSIGN_OR_RETURN(const TokenLine line, TokenLine::Parse(text));
  if (line.token.empty()) return absl::OkStatus();
  const Digest digest = DigestOf(line.token);
  Grant grant = {line.access.value_or(Access::kFull),
                 {line.space.value_or(kDefaultNamespace)},
                 line.name.value_or(place)};

  if (const std::optional<int64_t> bytes = line.resident_bytes) {
    const int64_t quota = quotas_.emplace(grant.space.name, *bytes).first->second;
    if (quota != *bytes) {
      return Invalid("resident: an earlier line gives the same namespace ", quota,
                     " bytes, and all its tokens share one quota");
    }
  }
  const Entry* same = Find(digest);
  if (same == nullptr) {
    entries_.push_back({digest, std::move(grant)});
  } else if (same->grant.access != grant.access || same->grant.space.name != grant.space.name ||
             (line.name && same->grant.name != grant.name)) {
    return Invalid(
        "an earlier line gives the same token other access, or another name or namespace");
  }
  return absl::OkStatus();
}

}  // namespace warpfold
