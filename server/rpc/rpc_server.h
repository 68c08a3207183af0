// The gRPC server: the service, health and reflection on one address.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace warpfold {

class Engine;
class Metrics;

struct RpcOptions {
  std::string listen = "127.0.0.1:50051";  // "host:port" or "unix:PATH". Port 0 picks a free one.
  int max_message_bytes = 64 << 20;
  int max_calls = 512;  // At once, not counting the quick ones: GetInfo, Stat and List.
  int shutdown_grace_seconds = 10;
  std::string version;
};

class RpcServer {
 public:
  // Listens, and reports SERVING. `engine` and `metrics` must outlive the server.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(Engine& engine, Metrics& metrics,
                                                          const RpcOptions& options);

  // Reports NOT_SERVING, refuses new calls, gives open ones the grace period, and cancels the rest.
  ~RpcServer();

  // Where clients can reach it, with the port that was picked.
  const std::string& address() const;

 private:
  struct Parts;
  explicit RpcServer(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace warpfold
