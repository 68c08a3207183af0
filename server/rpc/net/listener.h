// A gRPC server on one address, with the settings that all of this process's share.
#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/rpc/admission/guards.h"
#include "server/rpc/net/acceptor.h"

namespace warpfold {

class Listener {
 public:
  struct Settings {
    std::string address;
    std::shared_ptr<grpc::ServerCredentials> credentials;

    // Past this much of what it has received and not yet freed, gRPC closes idle connections and
    // then resets streams. That is the only bound on a message that is still arriving.
    int64_t buffer_bytes = 0;

    int streams = 0;      // On one connection.
    int spare_files = 0;  // That its connections leave for the rest of the process.
    Guard guard;          // May be null.
  };

  static absl::StatusOr<std::unique_ptr<Listener>> Start(grpc::ServerBuilder& builder,
                                                         Settings settings);

  // Lets the last replies leave, cancels what is left, and waits for the handlers.
  ~Listener();

  // Where clients can reach it, with the port that was picked.
  const std::string& address() const { return address_; }

  grpc::HealthCheckServiceInterface& health() const { return *server_->GetHealthCheckService(); }

 private:
  Listener() = default;

  std::string address_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> entrance_;
  std::optional<Acceptor> acceptor_;
};

}  // namespace warpfold
