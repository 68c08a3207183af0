// How the server and its callers prove who they are.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/rpc/auth/tokens.h"

namespace warpfold {

// Paths. An empty one means that its flag was not given.
struct CredentialFiles {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;
};

struct Credentials {
  // Says which file is wrong, and why. gRPC would only fail to listen, or fail every handshake.
  static absl::StatusOr<Credentials> Load(const CredentialFiles& files);

  // In PEM, or empty.
  std::string certificate_chain;
  std::string private_key;
  std::string client_authorities;

  std::optional<Tokens> tokens;
};

}  // namespace warpfold
