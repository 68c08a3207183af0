// The yardstick for calls and streams: what gRPC costs by itself.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/status.h"

namespace warpfold::test {
class PlainStubs;
}

namespace warpfold::bench {

// A process whose generated Reduce and Put handlers discard what they get, with gRPC's defaults.
class EmptyServer {
 public:
  // Forks, so it must come before any thread and any use of gRPC.
  EmptyServer();
  ~EmptyServer();

  // Sends `bytes` through a generated stub in chunks of kChunkBytes, and checks that all arrived.
  absl::Status Send(std::span<const std::byte> bytes);

  // Sends them in one unary call. Safe to use from several threads.
  absl::Status Call(std::span<const std::byte> bytes);

 private:
  pid_t pid_ = -1;
  std::unique_ptr<test::PlainStubs> stubs_;
};

}  // namespace warpfold::bench
