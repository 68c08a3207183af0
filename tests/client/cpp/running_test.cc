// Running states by handle and by name, as servers restart or change behind one address.

#include <unistd.h>
#include <warpfold/running.h>

#include <array>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "client/cpp/internal/running_history.h"
#include "tests/e2e/server_process.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::array<int64_t, 3> kBatch = {1, 2, 4};

std::vector<int64_t> First(const absl::StatusOr<Reply>& reply) {
  EXPECT_OK(reply);
  return reply.ok() ? ToVector<int64_t>(reply->results.at(0).tensor).value()
                    : std::vector<int64_t>();
}

// The client's address is a link to the socket of whichever server a test puts behind it.
class RunningTest : public testing::Test {
 protected:
  RunningTest() {
    fs::create_directory(folder);
    Restart();
  }
  ~RunningTest() override {
    server.reset();
    fs::remove_all(folder);
  }

  std::unique_ptr<ServerProcess> Start(const std::string& socket,
                                       std::vector<std::string> flags = {}) const {
    flags.push_back("--listen=unix:" + (folder / socket).string());
    return ServerProcess::Start({.flags = flags}).value();
  }

  void PointAt(const std::string& socket) const {
    fs::remove(folder / "front");
    fs::create_symlink(socket, folder / "front");
  }

  void Restart(std::vector<std::string> flags = {}) {
    server.reset();
    server = Start("first", std::move(flags));
    PointAt("first");
  }

  const fs::path folder = fs::temp_directory_path() / absl::StrCat("warpfold-running-", getpid());
  std::unique_ptr<ServerProcess> server;
  const Client client = *Client::Connect("unix:" + (folder / "front").string());
  const RunningSpec sum = {{.reductions = {{.op = "sum"}}}};
  const ReduceRequest by_name = {
      .inputs = {View(kBatch)}, .spec = sum.spec, .running = RunningState{"seen"}};
};

TEST_F(RunningTest, AHandleFeedsReadsAndResetsAndAnotherNeedsNoSpec) {
  ASSERT_OK_AND_ASSIGN(const Running seen, Running::Open(client, "seen", sum));
  EXPECT_TRUE(Fails(seen.Read(), StatusCode::kNotFound, "'seen'"));
  EXPECT_TRUE(Fails(Running::Find(client, "seen"), StatusCode::kNotFound, "'seen'"));
  EXPECT_THAT(First(seen.Feed(View(kBatch))), ElementsAre(7));

  ASSERT_OK_AND_ASSIGN(const Running found, Running::Find(client, "seen"));
  EXPECT_EQ(found.id(), seen.id());
  EXPECT_THAT(First(found.Feed(View(kBatch))), ElementsAre(14));
  const uint64_t version = client.Stat("seen")->version;
  EXPECT_THAT(First(seen.Read()), ElementsAre(14));
  EXPECT_EQ(client.Stat("seen")->version, version);
  EXPECT_THAT(First(found.Reset()), ElementsAre(14));
  EXPECT_THAT(First(seen.Feed(View(kBatch))), ElementsAre(7));

  ASSERT_OK(client.Put(View(kBatch), StoreAs("plain")));
  EXPECT_TRUE(Fails(Running::Find(client, "plain"), StatusCode::kFailedPrecondition, "no spec"));
}

TEST_F(RunningTest, AHandleKnowsAStatesGroupsAndItsSecondReduction) {
  const std::array<int64_t, 3> ids = {1, 0, 1};
  const ReduceRequest grouped = {.inputs = {View(kBatch)}, .groups = View(ids)};
  const ReduceSpec squares = {.reductions = {{.op = "max", .map = "x * x"}}};
  RunningSpec nested = {squares, Then{sum.spec, /*grouped=*/true}, 2};
  nested.spec.axes.emplace();
  ASSERT_OK(Running::Open(client, "plain", {sum.spec, {}, 2})->Reduce(grouped));
  ASSERT_OK(Running::Open(client, "nested", nested)->Reduce(grouped));
  EXPECT_THAT(First(Running::Find(client, "plain")->Reduce(grouped)), ElementsAre(4, 10));
  EXPECT_THAT(First(Running::Find(client, "plain")->Reset()), ElementsAre(4, 10));
  EXPECT_THAT(First(Running::Find(client, "nested")->Reduce(grouped)), ElementsAre(8, 34));
  EXPECT_THAT(First(Running::Find(client, "nested")->Read()), ElementsAre(8, 34));
}

TEST_F(RunningTest, AHandleNoticesALostStateEvenIfAnotherHasItsName) {
  ASSERT_OK_AND_ASSIGN(const Running seen, Running::Open(client, "seen", sum));
  const std::vector copies = {seen};
  ASSERT_OK(seen.Feed(View(kBatch)));
  Restart();
  EXPECT_TRUE(Fails(copies[0].Feed(View(kBatch)), StatusCode::kNotFound, "'seen'"));
  EXPECT_THAT(client.List().value(), IsEmpty());

  ASSERT_OK(client.Reduce(by_name));
  EXPECT_TRUE(Fails(seen.Read(), StatusCode::kNotFound, "'seen'"));
  EXPECT_TRUE(Fails(seen.Drop(), StatusCode::kNotFound, "'seen'"));
  EXPECT_THAT(First(client.Reduce(by_name)), ElementsAre(14));
}

TEST_F(RunningTest, PersistentStatesAndTensorsOutliveARestart) {
  const Destination kept = {.kind = Destination::kStore, .target = {"t"}, .persist = true};
  EXPECT_TRUE(Fails(client.Put(View(kBatch), kept), StatusCode::kFailedPrecondition, "state-dir"));
  const std::vector flags = {"--state-dir=" + (folder / "state").string()};
  Restart(flags);
  ASSERT_OK_AND_ASSIGN(const TensorInfo tensor, client.Put(View(kBatch), kept));
  EXPECT_TRUE(tensor.persistent);
  ASSERT_OK_AND_ASSIGN(const Running seen, Running::Open(client, "seen", sum, {.persist = true}));
  ASSERT_OK(seen.Feed(View(kBatch)));

  Restart(flags);
  ASSERT_TRUE(Eventually([&] { return client.Health().ok(); }));
  EXPECT_THAT(First(seen.Feed(View(tensor))), ElementsAre(14));
  EXPECT_THAT(First(Running::Find(client, "seen")->Read()), ElementsAre(14));
  EXPECT_THAT(client.Reduce(by_name).value().warnings, IsEmpty());
}

TEST_F(RunningTest, ABareNameWarnsOnceThatItsStateStartedAgain) {
  const auto lost = ElementsAre(HasSubstr("'seen' was lost"));
  EXPECT_THAT(client.Reduce(by_name).value().warnings, IsEmpty());
  Restart();
  EXPECT_THAT(client.Reduce(by_name).value().warnings, lost);
  EXPECT_THAT(client.Reduce(by_name).value().warnings, IsEmpty());

  const Client other = *Client::Connect(server->address());
  ASSERT_OK(other.Drop({"seen"}));
  ASSERT_OK_AND_ASSIGN(const BatchReply steps, client.BatchAsync({by_name, by_name}).get());
  EXPECT_THAT(steps[0].value().warnings, lost);
  EXPECT_THAT(steps[1].value().warnings, IsEmpty());

  // What this client does to the name itself is no surprise.
  ASSERT_OK_AND_ASSIGN(const Tensor saved, client.Get({"seen"}));
  ASSERT_OK(client.Drop({"seen"}));
  EXPECT_THAT(client.Reduce(by_name).value().warnings, IsEmpty());
  ASSERT_OK(client.Put(saved.view(), StoreAs("seen")));
  EXPECT_THAT(client.Reduce(by_name).value().warnings, IsEmpty());
}

TEST_F(RunningTest, AnotherServerBehindTheAddressGivesAnErrorAndNoWrongCount) {
  const auto second = Start("second");
  ASSERT_OK(client.Reduce(by_name));
  server.reset();
  PointAt("second");
  ASSERT_TRUE(Eventually([&] { return client.Health().ok(); }));

  const std::vector<int64_t> large(1 << 19);
  ReduceRequest streamed = by_name;
  streamed.inputs = {View(large)};
  EXPECT_EQ(ReasonOf(client.Reduce(by_name).status()), Reason::kWrongServer);
  EXPECT_EQ(ReasonOf(client.Reduce(streamed).status()), Reason::kWrongServer);
  EXPECT_EQ(ReasonOf(client.Batch({{by_name}}).value()[0].status()), Reason::kWrongServer);
  EXPECT_EQ(ReasonOf(Running::Open(client, "seen", sum)->Feed(View(kBatch)).status()),
            Reason::kWrongServer);
  EXPECT_THAT(client.List().value(), IsEmpty());

  EXPECT_EQ(client.Drop({"seen"}).code(), StatusCode::kNotFound);
  EXPECT_THAT(First(client.Reduce(by_name)), ElementsAre(7));
}

TEST_F(RunningTest, AStateNeverMovesToAReplica) {
  const auto second = Start("second");
  const Client pool =
      *Client::Connect(server->address(), {.replicas = {second->address()}, .retries = 1});
  for (const int64_t total : {7, 14, 21})
    EXPECT_THAT(First(pool.Reduce(by_name)), ElementsAre(total));
  server.reset();
  EXPECT_EQ(pool.Reduce(by_name).status().code(), StatusCode::kUnavailable);
  EXPECT_OK(pool.Reduce("sum", View(kBatch)));
  EXPECT_THAT(Client::Connect(second->address())->List().value(), IsEmpty());
}

TEST(RunningHistoryTest, KeepsTheNamesThatWereUsedLastAndIgnoresALateReply) {
  using History = internal::RunningHistory;
  History history;
  const auto record = [&](const std::string& name, uint64_t id, double sent) {
    Reply reply = {.running = TensorInfo{.id = id, .server = id}};
    history.Record({.running = RunningState{name}}, History::Time(sent), reply);
    return reply.warnings;
  };
  for (int k = 0; k <= int{History::kMostNames}; ++k) record(std::to_string(k), 2, k);
  EXPECT_FALSE(history.LastUseOf("0"));
  EXPECT_THAT(record("8000", 1, 7999), IsEmpty());
  EXPECT_EQ(history.LastUseOf("8000").value().server, 2);
}

}  // namespace
}  // namespace warpfold::test
