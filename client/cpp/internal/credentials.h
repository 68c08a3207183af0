// What a client shows to its servers and expects of them, read once from the caller's files.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cpp/options.h"

namespace warpfold::internal {

struct Credentials {
  struct Tls {
    std::string authorities;  // PEM, as are the next two. Each may be empty.
    std::string certificate;
    std::string key;
    std::string server_name;
  };

  std::string authorization;  // The value of that header, or empty to send none.
  std::optional<Tls> tls;
};

// No error shows a token or a key.
absl::StatusOr<Credentials> LoadCredentials(const ClientOptions& options);

// What to look at, given gRPC's account of a connection that failed. Empty unless TLS, or the lack
// of it, may be the cause.
absl::string_view HandshakeAdvice(const Credentials& credentials, absl::string_view failure);

}  // namespace warpfold::internal
