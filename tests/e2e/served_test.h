// A test with a server of its own, and a client of it.
#pragma once

#include <csignal>
#include <memory>
#include <optional>
#include <string>

#include "absl/strings/match.h"
#include "client/cpp/client.h"
#include "tests/e2e/server_process.h"
#include "tests/support/status.h"

namespace warpfold::test {

inline constexpr bool kHaveCuda = SERVER_HAS_CUDA;

// Whether the server ends with `code` and `words`, and never listens.
inline testing::AssertionResult Exits(const ServerSetup& setup, int code,
                                      const std::string& words) {
  ServerProcess server(setup);
  if (!server.WaitForLog("listening on") && server.WaitForExit() == code &&
      absl::StrContains(server.Log(), words)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "wanted exit code " << code << " with: " << words << "\n"
                                     << server.Log();
}

class ServedTest : public testing::Test {
 protected:
  // Replaces any earlier server. Throws if the new one does not start, which fails the test with
  // its log.
  void Serve(const ServerSetup& setup = {}) {
    server = ServerProcess::Start(setup).value();
    client = Client::Connect(server->address()).value();
  }

  bool WaitForMetric(const std::string& line) const {
    return Eventually(
        [&] { return absl::StrContains(server->Scrape().value_or(""), line + "\n"); });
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
