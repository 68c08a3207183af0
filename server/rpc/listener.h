// A gRPC server on one address, with the settings that all of this process's share.
#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace warpfold {

class Listener {
 public:
  // Past `buffer_bytes` of what it has received and not yet freed, gRPC closes idle connections and
  // then resets streams. That is the only bound on a message that is still arriving.
  static absl::StatusOr<std::unique_ptr<Listener>> Start(
      grpc::ServerBuilder& builder, const std::string& address,
      std::shared_ptr<grpc::ServerCredentials> credentials, int64_t buffer_bytes);

  // Lets the last replies leave, cancels what is left, and waits for the handlers.
  ~Listener();

  // Where clients can reach it, with the port that was picked.
  const std::string& address() const { return address_; }

  grpc::HealthCheckServiceInterface& health() const { return *server_->GetHealthCheckService(); }

 private:
  Listener(std::unique_ptr<grpc::Server> server, std::string address)
      : server_(std::move(server)), address_(std::move(address)) {}

  const std::unique_ptr<grpc::Server> server_;
  const std::string address_;
};

}  // namespace warpfold
