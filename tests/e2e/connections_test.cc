// A real server with more connections and watchers than it has room for.

#include <arpa/inet.h>
#include <sys/resource.h>
#include <unistd.h>

#include <list>
#include <string>

#include "tests/e2e/raw_stream.h"
#include "tests/e2e/stub_test.h"

namespace warpfold::test {
namespace {

using Connections = StubTest;

// To a port of 127.0.0.1. It never sends anything.
class IdleConnection {
 public:
  explicit IdleConnection(const std::string& address) {
    const sockaddr_in name = {.sin_family = AF_INET,
                              .sin_port = htons(std::stoi(address.substr(address.rfind(':') + 1))),
                              .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_, reinterpret_cast<const sockaddr*>(&name), sizeof(name)), 0);
  }
  IdleConnection(const IdleConnection&) = delete;
  ~IdleConnection() { close(socket_); }

 private:
  const int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

TEST_F(Connections, ThosePastTheLimitOnFilesAreRefusedAndThePortRecovers) {
  StartWith({.flags = {"--health-listen=127.0.0.1:0"}, .metrics = true});
  ASSERT_OK(Call(&Stub::GetInfo, "{}"));
  const rlimit few = {512, 512};
  ASSERT_EQ(prlimit(server->pid(), RLIMIT_NOFILE, &few, nullptr), 0);

  std::list<IdleConnection> idle;
  while (idle.size() < 300) idle.emplace_back(server->address());
  ASSERT_TRUE(server->WaitForLog("too many open files"));
  EXPECT_OK(Call(&Stub::GetInfo, "{}"));
  EXPECT_OK(server->Scrape());
  EXPECT_EQ(HealthOf(PlainStubs(server->health_address()), ""), kServing);

  idle.clear();
  stubs.reset();
  client.reset();
  EXPECT_TRUE(Eventually([&] { return HealthOf(PlainStubs(server->address()), "") == kServing; }));
}

TEST_F(Connections, HealthWatchersAreBounded) {
  Start({"--message-memory=16MiB", "--max-message-bytes=1000"});
  std::list<RawStream> watchers;
  while (watchers.emplace_back(*stubs, kHealthWatch, "").Read() == kServing) {
    ASSERT_LE(watchers.size(), 512);
  }
  EXPECT_TRUE(
      Fails(watchers.back().Finish(), absl::StatusCode::kResourceExhausted, "512 health watchers"));
  EXPECT_EQ(HealthOf(*stubs, ""), kServing);

  watchers.clear();
  EXPECT_TRUE(Eventually([&] { return RawStream(*stubs, kHealthWatch, "").Read() == kServing; }));
}

}  // namespace
}  // namespace warpfold::test
