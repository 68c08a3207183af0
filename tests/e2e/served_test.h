// A test with a server of its own, and a client of it.
#pragma once

#include <csignal>
#include <memory>
#include <optional>

#include "client/cpp/client.h"
#include "tests/e2e/server_process.h"
#include "tests/support/status.h"

namespace warpfold::test {

inline constexpr bool kHaveCuda = SERVER_HAS_CUDA;

class ServedTest : public testing::Test {
 protected:
  // Replaces any earlier server. Throws if the new one does not start, which fails the test with
  // its log.
  void Serve(const ServerSetup& setup = {}) {
    server = ServerProcess::Start(setup).value();
    client = Client::Connect(server->address()).value();
  }

  // Whatever a test did to the server, it must still stop cleanly.
  void TearDown() override {
    if (server == nullptr) return;
    client.reset();
    server->Signal(SIGTERM);
    EXPECT_EQ(server->WaitForExit(), 0) << server->Log();
  }

  std::unique_ptr<ServerProcess> server;
  std::optional<Client> client;
};

}  // namespace warpfold::test
