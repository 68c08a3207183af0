#include "client/cpp/internal/credentials.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::internal {
namespace {

constexpr size_t kLargestFile = size_t{4} << 20;
constexpr size_t kLongestToken = 4096;  // All of a call's headers must fit gRPC's 8 KiB.

template <typename... Pieces>
absl::Status Unusable(const Pieces&... pieces) {
  return absl::FailedPreconditionError(absl::StrCat(pieces...));
}

// The file's contents, less any UTF-8 byte order mark. The file may be a pipe.
absl::StatusOr<std::string> ReadText(const std::string& path) {
  std::FILE* file = std::fopen(path.c_str(), "re");
  if (file == nullptr) return Unusable(std::generic_category().message(errno));
  const absl::Cleanup close = [file] { std::fclose(file); };
  std::string text(kLargestFile + 1, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file));
  if (std::ferror(file) != 0) return Unusable(std::generic_category().message(errno));
  if (text.size() > kLargestFile) return Unusable("it is larger than 4 MiB");
  return std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
}

using Parser = absl::StatusOr<std::string> (*)(absl::string_view text);

// Reads and parses a file. An empty path gives an empty string. `kind` names the file in errors.
absl::StatusOr<std::string> Load(absl::string_view kind, const std::string& path, Parser parse) {
  if (path.empty()) return "";
  if (absl::StrContains(path, "-----BEGIN")) return Unusable(kind, " must be a path, not PEM text");
  const absl::StatusOr<std::string> text = ReadText(path);
  return Within(absl::StrCat(kind, " ", Quoted(path)), text.ok() ? parse(*text) : text);
}

bool IsToken(absl::string_view token) {
  return !token.empty() && token.size() <= kLongestToken &&
         std::ranges::all_of(token, absl::ascii_isgraph);
}

std::string TokenRule() {
  return absl::StrCat("a token must be 1 to ", kLongestToken,
                      " printable ASCII characters, without spaces");
}

// Whether a word that follows a token is one that only the server reads.
bool IsSetting(absl::string_view word) {
  return absl::StartsWith(word, "name=") || absl::StartsWith(word, "namespace=") ||
         absl::StartsWith(word, "resident=");
}

absl::StatusOr<std::string> FirstToken(absl::string_view text) {
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    std::vector<absl::string_view> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    const auto comment = std::ranges::find(words, '#', &absl::string_view::front);
    words.erase(comment, words.end());
    if (words.empty()) continue;
    words.erase(std::remove_if(words.begin() + 1, words.end(), IsSetting), words.end());
    if (words.size() > 2 || (words.size() == 2 && words[1] != "full" && words[1] != "read-only")) {
      return Unusable("line ", number,
                      ": it must be TOKEN, TOKEN full or TOKEN read-only, and then any of name=, "
                      "namespace= and resident=");
    }
    if (!IsToken(words[0]))
      return Unusable("line ", number, ": ", TokenRule(), ", in a UTF-8 file");
    return std::string(words[0]);
  }
  return Unusable("it has no token");
}

absl::StatusOr<std::string> Certificates(absl::string_view text) {
  if (absl::StrContains(text, "-----END CERTIFICATE-----")) return std::string(text);
  return Unusable("it has no certificate in PEM form");
}

absl::StatusOr<std::string> PrivateKey(absl::string_view text) {
  if (absl::StrContains(text, "BEGIN ENCRYPTED") || absl::StrContains(text, "4,ENCRYPTED")) {
    return Unusable("the key has a passphrase; `openssl pkey` writes a copy without one");
  }
  if (absl::StrContains(text, "PRIVATE KEY-----")) return std::string(text);
  return Unusable("it has no private key in PEM form");
}

absl::StatusOr<std::string> LoadToken(const ClientOptions& options) {
  if (options.token.empty()) return Load("the token file", options.token_file, FirstToken);
  if (!options.token_file.empty()) return Invalid("give token or token_file, not both");
  const absl::string_view token = absl::StripAsciiWhitespace(options.token);
  if (!IsToken(token)) return Invalid(TokenRule());
  return std::string(token);
}

absl::StatusOr<Credentials::Tls> LoadTls(const TlsOptions& options) {
  if (options.client_cert_file.empty() != options.client_key_file.empty()) {
    return Invalid("give both client_cert_file and client_key_file, or neither");
  }
  Credentials::Tls tls = {.server_name = options.server_name};
  WF_ASSIGN_OR_RETURN(tls.authorities, Load("the CA file", options.ca_file, Certificates));
  WF_ASSIGN_OR_RETURN(tls.certificate,
                      Load("the client certificate file", options.client_cert_file, Certificates));
  WF_ASSIGN_OR_RETURN(tls.key, Load("the client key file", options.client_key_file, PrivateKey));
  return tls;
}

}  // namespace

absl::StatusOr<Credentials> LoadCredentials(const ClientOptions& options) {
  Credentials credentials;
  WF_ASSIGN_OR_RETURN(const std::string token, LoadToken(options));
  if (!token.empty()) credentials.authorization = "Bearer " + token;
  if (options.tls) {
    WF_ASSIGN_OR_RETURN(credentials.tls, LoadTls(*options.tls));
  }
  return credentials;
}

absl::string_view HandshakeAdvice(const Credentials& credentials, absl::string_view failure) {
  // These are all gRPC's own words. The TLS library's, which follow them, differ between libraries
  // and releases, and are left for the person to read.
  const std::string text = absl::AsciiStrToLower(failure);
  const auto says = [&text](absl::string_view words) { return absl::StrContains(text, words); };
  const bool hung_up = says("failed to connect") &&
                       (says("socket closed") || says("connection reset") || says("broken pipe"));

  if (!credentials.tls) return hung_up ? "the server hung up, and may need TLS" : "";
  if (says("not in peer certificate")) return "the server's certificate is for another name";
  if (says("empty address list"))
    return "a TLS file is damaged, or the client key is not its certificate's";
  if (hung_up) {
    return credentials.tls->certificate.empty()
               ? "the server hung up, and may need a client certificate"
               : "the server hung up, and may not trust the client certificate";
  }
  if (!says("handshake failed")) return "";
  return "the server does not use TLS, or its certificate is out of date or not from a trusted CA";
}

}  // namespace warpfold::internal
