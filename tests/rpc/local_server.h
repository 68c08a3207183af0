// Serves a test's own stand-in for the service, inside the test's process.
#pragma once

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <memory>
#include <string>

namespace warpfold::test {

class LocalServer {
 public:
  explicit LocalServer(grpc::Service& service, int max_message_bytes = 4 << 20) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_);
    builder.SetMaxReceiveMessageSize(max_message_bytes);
    builder.RegisterService(&service);
    server_ = builder.BuildAndStart();
  }

  ~LocalServer() { server_->Shutdown(std::chrono::system_clock::now()); }

  std::string address() const { return "127.0.0.1:" + std::to_string(port_); }

 private:
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace warpfold::test
