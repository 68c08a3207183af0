// The rules by which callers are let in, apart from gRPC.

#include <grpcpp/version_info.h>

#include <atomic>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "server/base/shares.h"
#include "server/rpc/auth/access.h"
#include "server/rpc/auth/credentials.h"
#include "server/rpc/net/address.h"
#include "server/rpc/net/process.h"
#include "server/rpc/options.h"
#include "tests/rpc/temporary_file.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using absl::StatusCode;
using std::string_literals::operator""s;

absl::StatusOr<Tokens> LoadTokens(const std::string& contents) {
  const TemporaryFile file(contents);
  WF_ASSIGN_OR_RETURN(const auto reader, CredentialReader::Open({.token_file = file.path()}));
  return *reader.in_force().tokens;
}

TEST(Addresses, AreLoopbackOnlyWhenThatIsCertain) {
  for (const char* address : {"127.0.0.1:1", "127.9.8.7:0", "localhost:65535", "[::1]:1"}) {
    EXPECT_TRUE(IsLoopback(address)) << address;
  }
  for (const char* address :
       {"0.0.0.0:1", "[::]:1", ":1", "1", "+1", "", "128.0.0.1:1", "1.0.0.127:1", "[::1:1",
        "127.0.0.1", "127.0.0.1.example:1", "localhost.example:1", "127.0.0.1:1,2",
        "127.0.0.1:1,0.0.0.0:2", "0.0.0.0:2,127.0.0.1:1", "unix-abstract:1"}) {
    EXPECT_FALSE(IsLocal(address)) << address;
  }
  EXPECT_TRUE(IsLocal("unix:/run/w.sock"));
  EXPECT_FALSE(IsLoopback("unix:1"));
}

TEST(Peers, AreLocalOnlyOverAUnixSocketOrLoopback) {
  for (const char* peer :
       {"unix:", "unix:/run/w.sock", "unix-abstract:w", "ipv4:127.0.0.1:1", "ipv4:127.1.2.3:1",
        "ipv6:[::1]:1", "ipv6:%5B::1%5D:1", "ipv6:%5B::ffff:127.0.0.1%5D:1"}) {
    EXPECT_TRUE(IsLocalPeer(peer)) << peer;
  }
  for (const char* peer : {"", "unknown", "fd:7", "127.0.0.1:1", "ipv4:10.0.0.127:1",
                           "ipv4:0.0.0.0:1", "ipv6:%5B::%5D:1", "ipv6:%5B::ffff:10.0.0.127%5D:1",
                           "ipv6:%5B::127.0.0.1%5D:1", "ipv6:%5Bfe80::1%25eth0%5D:1"}) {
    EXPECT_FALSE(IsLocalPeer(peer)) << peer;
  }
}

TEST(OldGrpc, IsWarnedOfOnlyBeyondLoopback) {
  for (const char* old : {"1.51.1", "1.6.0", "1.56.1", "0.99.0", "unknown"}) {
    for (const char* address : {"0.0.0.0:1", "[::]:1", "gpu1.example:1"}) {
      EXPECT_THAT(OldGrpcWarning(old, address).value_or(""),
                  testing::AllOf(testing::HasSubstr(old), testing::HasSubstr(address),
                                 testing::HasSubstr("CVE-2023-4785")));
    }
    for (const char* address : {"127.0.0.1:1", "[::1]:1", "unix:/run/w.sock"}) {
      EXPECT_EQ(OldGrpcWarning(old, address), std::nullopt) << address;
    }
  }
  for (const char* fixed : {"1.57.0", "1.83.1", "1.100.0-dev", "2.0.0"}) {
    EXPECT_EQ(OldGrpcWarning(fixed, "0.0.0.0:1"), std::nullopt) << fixed;
  }
  EXPECT_EQ(GrpcVersion(), GRPC_CPP_VERSION_STRING);
}

TEST(TokenFiles, MayBeSavedAsEditorsSaveThem) {
  ASSERT_OK_AND_ASSIGN(const Tokens tokens,
                       LoadTokens("\xef\xbb\xbf"
                                  "one \r\n\r\n  # old\r\ntwo\tfull\none\nthr#ee read-only # Ann"));
  EXPECT_EQ(tokens.Check("Bearer one").value()->access, Access::kFull);
  EXPECT_EQ(tokens.Check("bearer  two").value()->access, Access::kFull);
  EXPECT_EQ(tokens.Check("Bearer thr#ee").value()->access, Access::kReadOnly);
  for (const char* header : {"", "one", "Basic one", "Bearer", "Bearer ", "Bearer on", "Bearer ONE",
                             "Bearer one2", "Bearer old", "Bearer #", "Bearer two full"}) {
    EXPECT_EQ(tokens.Check(header).status().code(), StatusCode::kUnauthenticated) << header;
  }
}

TEST(TokenFiles, GiveNamesNamespacesAndQuotas) {
  ASSERT_OK_AND_ASSIGN(const Tokens tokens,
                       LoadTokens("a namespace=search name=ci@search read-only\r\n"
                                  "b resident=10GiB namespace=search  # name=old\n"
                                  "c= full namespace=search resident=10240mib\n"
                                  "d resident=2kB\n"
                                  "e namespace=Ads_2\n"));
  const auto grant = [&](const std::string& token) {
    const Grant& found = *tokens.Check("Bearer " + token).value();
    return std::tuple(found.access, found.space.name, found.name);
  };
  EXPECT_THAT(grant("a"), testing::FieldsAre(Access::kReadOnly, "search", "ci@search"));
  EXPECT_THAT(grant("c="), testing::FieldsAre(Access::kFull, "search", "line 3"));
  EXPECT_THAT(grant("d"), testing::FieldsAre(Access::kFull, "default", "line 4"));
  EXPECT_THAT(tokens.Namespaces(), testing::ElementsAre("Ads_2", "default", "search"));
  EXPECT_THAT(tokens.quotas(), testing::ElementsAre(testing::Pair("default", 2000),
                                                    testing::Pair("search", int64_t{10} << 30)));
}

TEST(TokenFiles, AreRefusedByLineWithoutShowingAToken) {
  const std::vector<std::pair<std::string, std::string>> files = {
      {"", "no tokens"},
      {"# s3cret\n\n", "no tokens"},
      {"a\ns3cret readonly\n", "line 2: it must be"},
      {"read-only s3cret", "line 1: it must be"},
      {" read-only", "line 1: it must be"},
      {"s3cret full x", "line 1: it must be"},
      {"s3cret\xc2\xa0read-only", "line 1: a token may have only printable ASCII"},
      {"s3cret\n\ns3cret read-only", "line 3: an earlier line"},
      {"s3cret namespace=a\ns3cret", "line 2: an earlier line"},
      {"s3cret name=a\ns3cret name=b", "line 2: an earlier line"},
      {"a resident=1MiB\nb namespace=default resident=1MB", "line 2: resident: an earlier line"},
      {"namespace=a s3cret", "line 1: it must be"},
      {" name=ci", "line 1: it must be"},
      {"a team=s3cret", "line 1: it must be"},
      {"a namespace = s3cret", "line 1: it must be"},
      {"a full read-only", "line 1: access is given twice"},
      {"a namespace=b namespace=s3cret", "line 1: namespace is given twice"},
      {"a namespace=", "line 1: namespace: it must have 1 to 64"},
      {"a namespace=s3cret.b", "line 1: namespace: it must have"},
      {"a namespace=s3cret/b", "line 1: namespace: it must have"},
      {"a name=\"s3cret\"", "line 1: name: it must have"},
      {"a name=" + std::string(65, 'n'), "line 1: name: it must have"},
      {"a resident=", "line 1: resident: it must be"},
      {"a resident=s3cret", "line 1: resident: it must be"},
      {"a resident=-1", "line 1: resident: it must be"},
      {"a resident=1.5GiB", "line 1: resident: it must be"},
      {"a resident=9EiB", "line 1: resident: it must be"},
      {"\xff\xfes\0"s, "UTF-16"},
      {"s\0t\0"s, "UTF-16"}};
  for (const auto& [contents, words] : files) {
    const absl::Status status = LoadTokens(contents).status();
    EXPECT_TRUE(IsInvalid(status, words));
    EXPECT_THAT(status.ToString(), testing::Not(testing::HasSubstr("s3cret")));
  }
}

TEST(ReadOnlyAccess, AllowsNoChangeToAnythingResident) {
  const auto allows = [](const ReduceRequest& request) {
    EXPECT_OK(Permit(Access::kFull, request));
    return Permit(Access::kReadOnly, request).ok();
  };
  const std::vector<Operand> data = {ResidentView{"t"}};
  EXPECT_TRUE(allows({.inputs = data, .partial = true, .states = data}));
  EXPECT_TRUE(allows({.destinations = {{Destination::kReturn}, {Destination::kDiscard}}}));
  EXPECT_TRUE(allows({.running = RunningState{.name = "r", .if_version = 1}}));
  for (const auto kind :
       {Destination::kStore, Destination::kWrite, Destination::kAdd, Destination::kAppend}) {
    EXPECT_FALSE(allows({.destinations = {{}, {kind}}})) << kind;
  }
  EXPECT_FALSE(allows({.inputs = data, .running = RunningState{"r"}}));
  EXPECT_FALSE(allows({.states = data, .running = RunningState{"r"}}));
  EXPECT_FALSE(allows({.running = RunningState{.name = "r", .reset = true}}));
  EXPECT_FALSE(allows({.running = RunningState{.name = "r", .ttl_seconds = 0}}));
}

TEST(MessageBudgets, KeepTheirLastEighthForSmallCalls) {
  Budget budget = MessageBudget(8 << 20);
  {
    Charge large(budget);
    Charge small(budget);
    EXPECT_OK(large.Grow(7 << 20));
    EXPECT_TRUE(Fails(large.Grow(1), StatusCode::kResourceExhausted, "--message-memory"));
    EXPECT_OK(small.Grow(Budget::kSmallCharge));
    EXPECT_FALSE(small.Grow(1).ok());
    large.Set(9 << 20);
    EXPECT_FALSE(Charge(budget).Grow(1).ok());
  }
  EXPECT_EQ(budget.used(), 0);
}

TEST(MessageBudgets, AreNeverOverdrawnByCallsThatRace) {
  Budget budget = MessageBudget(8 << 20);
  std::atomic<int> holders = 0;
  const auto race = [&] {
    for (int k = 0; k < 20'000; ++k) {
      Charge share(budget);
      if (!share.Grow(3 << 20).ok()) continue;
      EXPECT_LE(++holders, 2);
      --holders;
    }
  };
  {
    const std::jthread racers[] = {std::jthread(race), std::jthread(race), std::jthread(race)};
  }
  EXPECT_EQ(budget.used(), 0);
}

TEST(Shares, AlwaysHaveEachNamespacesShareAndRefuseNothingElseThatFits) {
  constexpr int64_t kLimit = 60;
  std::mt19937 random(1);
  for (int namespaces = 1; namespaces <= 5; ++namespaces) {
    Shares shares(kLimit);
    shares.DivideAmong(namespaces);
    const int64_t share = kLimit / 2 / namespaces;
    std::vector<Shares::Holding> holdings;
    holdings.reserve(namespaces);
    std::vector<int64_t> held(namespaces);
    for (int k = 0; k < namespaces; ++k) holdings.emplace_back(shares, std::to_string(k));
    for (int step = 0; step < 2000; ++step) {
      const size_t k = random() % namespaces;
      if (random() % 4 == 0) holdings[k].Set(held[k] /= 2);
      const auto more = static_cast<int64_t>(random() % 12);
      held[k] += more;
      int64_t needed = 0;
      for (const int64_t amount : held) needed += std::max(amount, share);
      ASSERT_EQ(holdings[k].Grow(more), needed <= kLimit);
      if (needed > kLimit) held[k] -= more;
      ASSERT_EQ(shares.HeldBy(std::to_string(k)), held[k]);
    }
  }
}

TEST(Shares, GiveANewNamespaceWhatComesFreeFirst) {
  Shares shares(8);
  Shares::Holding earlier(shares, "earlier");
  Shares::Holding later(shares, "later");
  ASSERT_TRUE(earlier.Grow(8));
  shares.DivideAmong(2);
  EXPECT_FALSE(later.Grow(1));
  earlier.Set(7);
  EXPECT_FALSE(earlier.Grow(1));
  EXPECT_TRUE(later.Grow(1));
}

}  // namespace
}  // namespace warpfold::test
