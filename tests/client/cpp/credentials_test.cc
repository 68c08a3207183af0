// Tokens and TLS against real servers. The command line's tests have each way a handshake can fail.

#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/client.h"
#include "client/cpp/shared_memory.h"
#include "tests/e2e/server_process.h"
#include "tests/rpc/temporary_file.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using absl::StatusCode;
using testing::HasSubstr;
using testing::Not;

// Two servers that demand mutual TLS and a token. One certificate has every role.
class Guarded : public testing::Test {
 protected:
  void SetUp() override {
    const std::string command = absl::StrCat(
        "openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=test "
        "-addext subjectAltName=DNS:warpfold.test -keyout '",
        key.path(), "' -out '", certificate.path(), "'");
    // NOLINTNEXTLINE(bugprone-command-processor): the test wrote all of the command.
    ASSERT_EQ(std::system(command.c_str()), 0);
    const ServerSetup setup = {.flags = {"--tls-cert", certificate.path(), "--tls-key", key.path(),
                                         "--tls-client-ca", certificate.path(), "--token-file",
                                         tokens.path(), "--allow-shared-memory"}};
    ASSERT_OK_AND_ASSIGN(first, ServerProcess::Start(setup));
    ASSERT_OK_AND_ASSIGN(second, ServerProcess::Start(setup));
  }

  Client With(const std::string& token) const {
    const TlsOptions tls = {certificate.path(), certificate.path(), key.path(), "warpfold.test"};
    return Client::Connect(first->address(),
                           {.replicas = {second->address()}, .token = token, .tls = tls})
        .value();
  }

  const TemporaryFile key;
  const TemporaryFile certificate;
  const TemporaryFile tokens{"writer\nreader read-only\n"};
  std::unique_ptr<ServerProcess> first;
  std::unique_ptr<ServerProcess> second;

  const std::vector<int64_t> ones = std::vector<int64_t>(400'000, 1);  // They go in chunks.
  const ReduceRequest small = {{View(std::span(ones).first(3))}, {.reductions = {{.op = "sum"}}}};
};

TEST_F(Guarded, EveryKindOfCallCarriesTheCredentials) {
  const Client client = With("writer\n");
  EXPECT_OK(client.Reduce(small));
  EXPECT_OK(client.ReduceAsync(small).get());
  ASSERT_OK_AND_ASSIGN(const Tensor sum, client.Reduce("sum", View(ones)));
  EXPECT_THAT(*ToVector<int64_t>(sum), testing::ElementsAre(400'000));
  ASSERT_OK_AND_ASSIGN(const BatchReply steps, client.BatchAsync({small}).get());
  EXPECT_OK(steps.at(0));

  ASSERT_OK_AND_ASSIGN(const TensorInfo t, client.PutAsync(View(ones), StoreAs("t")).get());
  ASSERT_OK_AND_ASSIGN(const Tensor fetched, client.Get(View(t)));
  EXPECT_TRUE(*ToVector<int64_t>(fetched) == ones);
  EXPECT_OK(client.List());
  EXPECT_OK(client.Drop(View(t)));
  EXPECT_OK(SharedMemory::Create(client, 8));

  first.reset();
  for (int turn = 0; turn < 2; ++turn) EXPECT_OK(client.Reduce(small));
}

TEST_F(Guarded, ARefusalHasItsCodeAndTheIdOfTheServersLogLine) {
  const absl::Status unary = With("").Info().status();
  const absl::Status stream = With("reader").Put(View(ones)).status();
  EXPECT_TRUE(Fails(unary, StatusCode::kUnauthenticated, "needs a token"));
  EXPECT_TRUE(Fails(stream, StatusCode::kPermissionDenied, "read-only"));
  EXPECT_NE(RequestId(unary), RequestId(stream));
  for (const absl::Status& failure : {unary, stream}) {
    ASSERT_NE(RequestId(failure), "");
    EXPECT_TRUE(first->WaitForLog(RequestId(failure)));
  }
  EXPECT_OK(With("reader").Reduce(small));
  EXPECT_OK(With("").Health());
  EXPECT_OK(With("").Liveness());
}

TEST(Credentials, ThoseThatCannotBeUsedAreRefusedAtOnceAndNotShown) {
  const std::string pem = "-----BEGIN PRIVATE KEY-----\nsecret";
  const std::vector<std::pair<ClientOptions, std::string>> cases = {
      {{.token = "secret\nx-header: 1"}, "printable ASCII"},
      {{.token = "Bearer secret"}, "without spaces"},
      {{.token = " "}, "1 to 4096"},
      {{.token = "secret" + std::string(4091, 'x')}, "1 to 4096"},
      {{.token = "secret", .token_file = "tokens"}, "not both"},
      {{.tls = TlsOptions{.client_key_file = "client.key"}}, "or neither"},
      {{.tls = TlsOptions{.ca_file = pem}}, "must be a path"}};
  for (const auto& [options, words] : cases) {
    const std::string message(Client::Connect("unix:absent", options).status().message());
    EXPECT_THAT(message, HasSubstr(words));
    EXPECT_THAT(message, Not(HasSubstr("secret")));
  }
}

}  // namespace
}  // namespace warpfold::test
