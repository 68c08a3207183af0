// Resident tensors, writes to them, and batches.

#include <set>
#include <thread>

#include "tests/devices/data_fixture.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::HasSubstr;
using enum DType;
using enum Destination::Kind;

const ReduceSpec kSum = {Ops({"sum"})};
const ReduceSpec kColumnSums = {Ops({"sum"}), {{0}}};

class DataResidentTest : public testing::Test {
 protected:
  DataEngine& data = SharedDataEngine();
  Engine& engine = data.engine;
  const Tensor six = Dense(kF32, {2, 3}, {1, 2, 3, 4, 5, 6});
};

TEST_F(DataResidentTest, ViewsAreReadAndWrittenBitForBit) {
  for (const DType type : {kBool, kF16, kF32, kC64, kC128}) {
    // Every float here is a NaN with a payload, or near one.
    Tensor tensor = {type, {{3, 4}}, std::string(size_t{12} * SizeOf(type), '\xff')};
    for (int k = 0; k < 12; ++k) tensor.bytes[size_t{1} * k * SizeOf(type)] = static_cast<char>(k);
    data.Store("t", tensor);
    EXPECT_EQ(data.Fetch({"t"}).bytes, tensor.bytes);

    const Layout turned = {{2, 3}, {-2, 4}, 3};
    const Tensor seen = Densified({type, turned, tensor.bytes});
    EXPECT_EQ(data.Fetch({"t", turned}).bytes, seen.bytes) << Name(type);

    const Layout others = {{2, 3}, {-2, 4}, 2};
    ASSERT_OK(data.Put(ResidentView{"t", turned}, To(kWrite, {"t", others})));
    EXPECT_EQ(data.Fetch({"t", others}).bytes, seen.bytes) << Name(type);
    EXPECT_EQ(data.Fetch({"t", turned}).bytes, seen.bytes) << Name(type);
  }
}

TEST_F(DataResidentTest, AViewStaysInsideTheRowsThatThereAre) {
  data.Store("t", six, {.capacity_rows = 10});
  EXPECT_THAT(Numbers(engine.Reduce({{ResidentView{"t", {{{3}, {1}, 3}}}}, kSum})),
              ElementsAre(15));
  EXPECT_TRUE(IsInvalid(engine.Reduce({{ResidentView{"t", {{{7}}}}}, kSum}), "only 6 elements"));
  EXPECT_TRUE(IsInvalid(engine.Get({"t", {{{2}, {-1}}}}), "before the start"));
  EXPECT_THAT(data.Read({"t", {{{0, 2}, {INT64_MAX, 1}, INT64_MAX}}}), ElementsAre());
  EXPECT_TRUE(Fails(engine.Reduce({{six.view(), ResidentView{"u"}}, kSum}), StatusCode::kNotFound,
                    "y: this server has no tensor 'u'"));
}

TEST(DataMetricsTest, InputsThatNoResultNeedsAreNotCountedAsReduced) {
  DataEngine data;
  data.Store("t", Vector(kF32, {1}));
  const ResidentView wide = {"t", {{{int64_t{1} << 50}, {0}}}};
  ASSERT_OK(data.engine.Reduce({{wide, Dense(kF32, {0, 1}, {}).view()}, {Ops({"dot"}), {{1}}}}));
  EXPECT_THAT(data.metrics.Text(), HasSubstr("warpfold_reduced_bytes_total 0\n"));
}

TEST_F(DataResidentTest, AReferenceWithAnIdNeverReachesAnotherTensor) {
  const TensorInfo first = data.Store("t", six);
  ASSERT_OK_AND_ASSIGN(const TensorInfo written,
                       data.Put(six.view(), To(kWrite, {"t", {}, first.id})));
  EXPECT_EQ(written.id, first.id);
  EXPECT_GT(written.version, first.version);
  data.Store("t", six);
  EXPECT_TRUE(
      Fails(engine.Get({"t", {}, first.id}), StatusCode::kNotFound, "another has its name"));
  EXPECT_TRUE(
      Fails(engine.Drop({"t", {}, first.id}), StatusCode::kNotFound, "another has its name"));
}

TEST_F(DataResidentTest, AWriteWithAVersionHappensOnce) {
  Destination create = {.kind = kStore, .target = {"t"}, .if_version = 0};
  ASSERT_OK_AND_ASSIGN(const TensorInfo made, data.Put(six.view(), create));
  EXPECT_TRUE(Fails(data.Put(six.view(), create), StatusCode::kFailedPrecondition, "has version"));

  const Destination add = {.kind = kAdd, .target = {"t"}, .if_version = made.version};
  ASSERT_OK(data.Put(six.view(), add));
  EXPECT_TRUE(Fails(data.Put(six.view(), add), StatusCode::kFailedPrecondition, "if_version"));
  EXPECT_TRUE(
      Fails(engine.Drop({"t"}, made.version), StatusCode::kFailedPrecondition, "if_version"));
  EXPECT_TRUE(Fails(engine.Reshape({"t"}, {6}, made.version), StatusCode::kFailedPrecondition,
                    "if_version"));
  EXPECT_THAT(data.Read({"t"}), ElementsAre(2, 4, 6, 8, 10, 12));
}

TEST_F(DataResidentTest, RowsAreAppendedWithinTheCapacityAndReshapedInPlace) {
  EXPECT_EQ(data.Store("t", Dense(kF32, {0, 3}, {}), {.capacity_rows = 4}).bytes, 48);
  ASSERT_OK(data.Put(six.view(), To(kAppend, {"t"})));
  ASSERT_OK(engine.Reduce({{ResidentView{"t"}}, kColumnSums, {To(kAppend, {"t"})}}));
  EXPECT_TRUE(Fails(data.Put(six.view(), To(kAppend, {"t"})), StatusCode::kResourceExhausted,
                    "capacity_rows of 4"));
  EXPECT_TRUE(IsInvalid(data.Put(Vector(kF32, {1, 2}).view(), To(kAppend, {"t"})),
                        "neither a row nor rows"));
  EXPECT_TRUE(IsInvalid(data.Put(Vector(kF64, {1, 2, 3}).view(), To(kAppend, {"t"})),
                        "holds f32, not f64"));
  EXPECT_THAT(data.Read({"t"}), ElementsAre(1, 2, 3, 4, 5, 6, 5, 7, 9));

  EXPECT_TRUE(IsInvalid(engine.Reshape({"t"}, {2, -1}), "exactly 9 elements"));
  ASSERT_OK_AND_ASSIGN(const TensorInfo flat, engine.Reshape({"t"}, {-1, 1}));
  EXPECT_EQ(flat.shape, Shape({9, 1}));
  EXPECT_EQ(flat.capacity_rows, 12);
}

TEST_F(DataResidentTest, ResultsAreStoredWrittenAndAddedInOneRequest) {
  data.Store("table", Dense(kF64, {3, 2}, {100, 0, 200, 0, 300, 0}));
  // 2^24 + 1 is no f32, so the sum must go from the wide state straight to the f64 total.
  const Tensor x = Dense(kF32, {2, 3}, {0x1p24, 2, 3, 1, 5, 6});
  ASSERT_OK_AND_ASSIGN(
      const Reply reply,
      engine.Reduce({{x.view()},
                     {Ops({"sum", "argmax", "min", "max"}), {{0}}},
                     {To(kAdd, {"table", {{{3}, {2}}}}), To(kWrite, {"table", {{{3}, {-2}, 5}}}),
                      To(kStore), To(kReturn)}}));
  EXPECT_THAT(data.Read({"table"}), ElementsAre(0x1p24 + 101, 1, 207, 1, 309, 0));
  EXPECT_EQ(reply.results[0].resident->version, reply.results[1].resident->version);
  EXPECT_THAT(data.Read({reply.results[2].resident->name}), ElementsAre(1, 2, 3));
  EXPECT_FALSE(reply.results[2].returned);
  EXPECT_THAT(Numbers(reply), ElementsAre(0x1p24, 5, 6));
}

TEST_F(DataResidentTest, AValueIsBroadcastToItsViewAndIntegersWrap) {
  data.Store("t", Vector(kI8, {1, 127, -128}));
  ASSERT_OK(data.Put(Dense(kI8, {}, {1}).view(), To(kAdd, {"t"})));
  EXPECT_THAT(data.Read({"t"}), ElementsAre(2, -128, -127));
}

TEST_F(DataResidentTest, ARequestWithOneBadDestinationChangesNothing) {
  const TensorInfo before = data.Store("t", Vector(kF32, {7, 8, 9}));
  data.Store("counts", Vector(kI64, {0, 0, 0}));
  data.Store("log", Dense(kF32, {0, 3}, {}), {.capacity_rows = 1});
  const int64_t bytes = data.ResidentBytes();
  const auto with = [&](const Destination& last) {
    return engine.Reduce({{six.view()},
                          {Ops({"sum", "sum", "sum", "sum"}), {{0}}},
                          {To(kWrite, {"t"}), To(kStore, {"new"}), To(kAppend, {"log"}), last}});
  };
  EXPECT_TRUE(IsInvalid(with(To(kWrite, {"t", {{{3}, {0}}}})), "overlaps itself"));
  EXPECT_TRUE(IsInvalid(with(To(kAdd, {"t", {{{2, 2}, {1, 1}}}})), "overlaps itself"));
  EXPECT_TRUE(IsInvalid(with(To(kAdd, {"t", {{{2}}}})), "does not broadcast"));
  EXPECT_TRUE(IsInvalid(with(To(kAdd, {"counts"})), "holds i64, not f32"));
  EXPECT_TRUE(IsInvalid(with(To(kStore, {"t"})), "nothing else"));
  EXPECT_TRUE(IsInvalid(with(To(kStore, {"a\nb"})), "control characters"));
  EXPECT_TRUE(IsInvalid(with({.kind = kStore, .device = "tpu"}), "this server has"));
  EXPECT_TRUE(IsInvalid(with({.kind = kStore, .ttl_seconds = -1}), "ttl_seconds"));
  EXPECT_TRUE(Fails(with(To(kAdd, {"u"})), StatusCode::kNotFound, "'u'"));
  EXPECT_TRUE(Fails(with(To(kAppend, {"log"})), StatusCode::kResourceExhausted, "capacity_rows"));

  EXPECT_EQ(engine.Stat("t")->version, before.version);
  EXPECT_THAT(data.Read({"t"}), ElementsAre(7, 8, 9));
  EXPECT_EQ(engine.Stat("log")->shape, Shape({0, 3}));
  EXPECT_EQ(data.ResidentBytes(), bytes);
}

TEST_F(DataResidentTest, AnUploadCutShortLeavesNothingAndKeepsTheOldTensor) {
  const TensorInfo before = data.Store("t", six);
  const int64_t bytes = data.ResidentBytes();
  for (const Destination::Kind kind : {kStore, kWrite}) {
    const auto upload = [&](size_t sent, const absl::Status& ending = {}) {
      Feed feed;
      feed.Add(0, std::string(sent, '\0'));
      feed.ending = ending;
      return engine.Put(Streamed{kF32, {2, 3}}, To(kind, {"t"}), feed);
    };
    EXPECT_TRUE(IsInvalid(upload(23), "ended after 23 of its 24 bytes"));
    EXPECT_TRUE(IsInvalid(upload(25), "more than its 24 bytes"));
    EXPECT_TRUE(Fails(upload(24, absl::CancelledError("gone")), StatusCode::kCancelled, "gone"));
  }
  EXPECT_EQ(engine.Stat("t")->version, before.version);
  EXPECT_EQ(data.Fetch({"t"}).bytes, six.bytes);
  EXPECT_EQ(data.ResidentBytes(), bytes);
}

TEST_F(DataResidentTest, AStalledUploadHoldsUpNobodyAndChecksItsVersionAtTheEnd) {
  const uint64_t version = data.Store("t", six).version;
  Feed feed(six);
  feed.meanwhile = [&] { EXPECT_OK(data.Put(six.view(), To(kAdd, {"t"}))); };
  EXPECT_TRUE(Fails(engine.Put(Streamed{kF32, {2, 3}}, {kWrite, {"t"}, version}, feed),
                    StatusCode::kFailedPrecondition, "if_version"));
}

TEST_F(DataResidentTest, ADownloadSeesNeitherWritesNorADrop) {
  data.Store("t", six);
  {
    ASSERT_OK_AND_ASSIGN(const Download download, engine.Get({"t"}));
    ASSERT_OK(data.Put(six.view(), To(kAdd, {"t"})));
    EXPECT_THAT(data.Read({"t"}), ElementsAre(2, 4, 6, 8, 10, 12));
    ASSERT_OK(engine.Drop({"t"}));
    EXPECT_EQ(ReadAll({kF32}, download.elements).bytes, six.bytes);
    EXPECT_GT(data.ResidentBytes(), 0);
  }
  EXPECT_EQ(data.ResidentBytes(), 0);
}

TEST_F(DataResidentTest, ReadersSeeWholeWritesAndNoAdditionIsLost) {
  const int64_t length = OnSimulator() ? 64 : 1 << 18;
  const int rounds = OnSimulator() ? 10 : 100;
  const Tensor zeros = {kI32, {{length}}, std::string(4 * length, '\0')};
  const Tensor one = Dense(kI32, {}, {1});
  data.Store("a", zeros);
  data.Store("b", zeros);

  std::vector<std::jthread> callers;
  // The two writers name the tensors in opposite orders.
  for (const auto& [first, second] : {std::pair("a", "b"), std::pair("b", "a")}) {
    callers.emplace_back([&, first = first, second = second] {
      for (int round = 0; round < rounds; ++round) {
        ASSERT_OK(engine.Reduce(
            {{one.view()}, {Ops({"max", "max"})}, {To(kAdd, {first}), To(kAdd, {second})}}));
      }
    });
    callers.emplace_back([&, first = first, second = second] {
      for (int round = 0; round < rounds; ++round) {
        const std::vector<double> seen =
            Numbers(engine.Reduce({{ResidentView{first}, ResidentView{second}},
                                   {{{.op = "min"}, {.op = "max", .map = "y"}}}}));
        ASSERT_EQ(seen[0], seen[1]);
        const Tensor copy = data.Fetch({first});
        ASSERT_EQ(copy.bytes.substr(4), copy.bytes.substr(0, copy.bytes.size() - 4));
      }
    });
  }
  callers.clear();
  EXPECT_THAT(data.Read({"b", {{{1}}}}), ElementsAre(2 * rounds));
}

TEST_F(DataResidentTest, ATensorGoesWhenItsTimeEndsUnlessItWasReplaced) {
  EXPECT_GT(data.Store("long", six, {.ttl_seconds = 3600}).ttl_seconds, 3000);
  const int64_t bytes_each = data.ResidentBytes();
  data.Store("kept", six, {.ttl_seconds = 0.05});
  data.Store("kept", six);
  data.Store("brief", six, {.ttl_seconds = 0.1});
  while (data.ResidentBytes() > 2 * bytes_each) std::this_thread::yield();

  EXPECT_TRUE(Fails(engine.Stat("brief"), StatusCode::kNotFound, "brief"));
  EXPECT_FALSE(engine.Stat("kept")->ttl_seconds);
  EXPECT_TRUE(data.Put(six.view(), To(kWrite, {"long"}))->ttl_seconds);
}

TEST_F(DataResidentTest, TheListComesInPages) {
  for (const char* name : {"a", "b/2", "b/1", "b/3", "c"}) data.Store(name, six);
  const auto names = [&](const std::string& prefix, const std::string& after, size_t most) {
    std::string all;
    for (const TensorInfo& tensor : engine.List(prefix, after, most)) all += tensor.name + " ";
    return all;
  };
  EXPECT_EQ(names("", "", 9), "a b/1 b/2 b/3 c ");
  EXPECT_EQ(names("b/", "", 2), "b/1 b/2 ");
  EXPECT_EQ(names("b/", "b/2", 2), "b/3 ");
  EXPECT_EQ(names("c", "", 2), "c ");
  EXPECT_THAT(data.metrics.Text(), HasSubstr("warpfold_resident_tensors 5\n"));
}

TEST_F(DataResidentTest, ARequestGoesToItsInputsDeviceAndTheRestIsCopied) {
  const std::vector<DeviceInfo> devices = engine.Devices();
  if (devices.size() < 2) GTEST_SKIP() << "there is one device";
  const std::string &near = devices[1].name, &far = devices[0].name;
  data.Store("matrix", six, {.device = near});
  data.Store("query", Vector(kF32, {9, 1, 0, -1}), {.device = far});
  data.Store("total", Vector(kF32, {10, 20}), {.device = far});

  ASSERT_OK_AND_ASSIGN(
      const Reply reply,
      engine.Reduce({{ResidentView{"matrix"}, ResidentView{"query", {{{3}, {-1}, 3}}}},
                     {Ops({"dot", "dot", "dot"}), {{1}}},
                     {To(kAdd, {"total"}),
                      To(kStore, {"here"}),
                      {.kind = kStore, .target = {"there"}, .device = far}}}));
  EXPECT_EQ(reply.execution.device, near);
  EXPECT_EQ(engine.Stat("here")->device, near);
  EXPECT_EQ(engine.Stat("there")->device, far);
  EXPECT_THAT(data.Read({"there"}), ElementsAre(2, 2));
  EXPECT_THAT(data.Read({"total"}), ElementsAre(12, 22));

  // With nothing to draw it, a request avoids the device that a stream is using.
  Feed feed(six);
  std::string other;
  feed.meanwhile = [&] { other = engine.Reduce({six.view()}, kSum)->execution.device; };
  ASSERT_OK_AND_ASSIGN(const Reply streamed, data.Stream({{Streamed{kF32, {2, 3}}}, kSum}, feed));
  EXPECT_NE(streamed.execution.device, other);
}

TEST(DataBudgetTest, AFullBudgetIsRefusedBeforeAnyChunkAndFreedByADrop) {
  DataEngine data({.resident_bytes = 4096, .working_bytes = 1024});
  const Tensor page = {kU8, {{4096}}, std::string(4096, '\1')};
  std::set<std::string> used;
  for (size_t k = 0; k < data.engine.Devices().size(); ++k) {
    used.insert(data.Put(page.view(), To(kStore, {absl::StrCat(k)}))->device);
  }
  EXPECT_EQ(used.size(), data.engine.Devices().size());

  Feed feed(page);
  const Streamed incoming = {kU8, {4096}};
  EXPECT_TRUE(Fails(data.engine.Put(incoming, To(kStore, {"0"}), feed),
                    StatusCode::kResourceExhausted, "hold 4096 in all (--resident-bytes)"));
  EXPECT_TRUE(Fails(data.Put(Vector(kU8, {}).view(), To(kStore)), StatusCode::kResourceExhausted,
                    "--resident-bytes"));
  EXPECT_TRUE(Fails(data.Stream({{Streamed{kF32, {1 << 20, 200}}}, kColumnSums}, feed),
                    StatusCode::kResourceExhausted, "--working-bytes"));
  EXPECT_FALSE(feed.accepted);

  EXPECT_THAT(Numbers(data.engine.Reduce({{ResidentView{"0"}}, kSum})), ElementsAre(4096));
  ASSERT_OK(data.engine.Drop({"0"}));
  EXPECT_OK(data.engine.Put(incoming, To(kStore), feed));
  EXPECT_THAT(data.metrics.Text(),
              testing::Not(testing::ContainsRegex("warpfold_working_bytes\\{[^}]*\\} [1-9]")));
}

TEST(DataBudgetTest, RoomOnAnotherDeviceIsReservedBeforeAnyChunk) {
  DataEngine data({.resident_bytes = 4096});
  const std::vector<DeviceInfo> devices = data.engine.Devices();
  if (devices.size() < 2) GTEST_SKIP() << "there is one device";
  const Tensor x = Vector(kF32, {1, 2, 3});
  data.Store("y", x, {.device = devices[0].name});
  data.Store("filler", x, {.device = devices[1].name, .capacity_rows = 1024});
  const ReduceRequest request = {{Streamed{kF32, {3}}, ResidentView{"y"}},
                                 {Ops({"dot"})},
                                 {{.kind = kStore, .target = {"t"}, .device = devices[1].name}}};
  Feed feed(x);
  EXPECT_TRUE(
      Fails(data.Stream(request, feed), StatusCode::kResourceExhausted, "--resident-bytes"));
  ASSERT_FALSE(feed.accepted);

  ASSERT_OK(data.engine.Drop({"filler"}));
  ASSERT_OK(data.Stream(request, feed));
  EXPECT_EQ(data.engine.Stat("t")->device, devices[1].name);
  EXPECT_THAT(data.Read({"t"}), ElementsAre(14));
}

TEST(DataBudgetTest, AViewLargerThanTheWorkingBudgetIsDownloadedAsItWas) {
  DataEngine data({.working_bytes = 200});
  const Tensor tensor = MakeTensor(kF32, {{120}}, [](int64_t k) { return Complex(k); });
  const Tensor one = Dense(kF32, {}, {1});
  // The blocks are cut along the first, the middle and the last axis.
  for (const Layout& view : {Layout{{25, 4}, {1, 30}}, Layout{{2, 11, 3}, {-40, 1, 12}, 41},
                             Layout{{3, 1, 29}, {1, 0, -4}, 115}}) {
    data.Store("t", tensor);
    ASSERT_OK_AND_ASSIGN(const Download download, data.engine.Get({"t", view}));
    ASSERT_OK(data.Put(one.view(), To(kAdd, {"t"})));
    EXPECT_EQ(ReadAll({kF32}, download.elements).bytes,
              Densified({kF32, view, tensor.bytes}).bytes);
  }
}

using DataBatchTest = DataResidentTest;

TEST_F(DataBatchTest, EachStepHasAStatusAndMayUseEarlierResults) {
  const ReduceSpec centred = {{{.op = "max", .map = "x - y"}}, {{0}}};
  const std::vector<absl::StatusOr<ReduceRequest>> steps = {
      ReduceRequest{{six.view()}, kColumnSums, {To(kDiscard)}},
      ReduceRequest{{six.view()}, {Ops({"nonsense"})}},
      absl::InvalidArgumentError("unreadable"),
      ReduceRequest{{six.view(), StepResult{0}}, centred},
      ReduceRequest{{StepResult{1}}, kSum},
      ReduceRequest{{StepResult{4}}, kSum},
      ReduceRequest{{StepResult{0, 0, {{{2}, {2}}}}}, kSum},
      ReduceRequest{{StepResult{7}}, kSum},
      ReduceRequest{{StepResult{0, 1}}, kSum}};
  ASSERT_OK_AND_ASSIGN(const auto replies, engine.Batch(steps));
  EXPECT_FALSE(replies[0]->results[0].returned);
  EXPECT_TRUE(IsInvalid(replies[1], "unknown operation"));
  EXPECT_TRUE(IsInvalid(replies[2], "unreadable"));
  EXPECT_THAT(Numbers(replies[3]), ElementsAre(-1, -2, -3));
  EXPECT_TRUE(Fails(replies[4], StatusCode::kAborted, "step 1, which failed"));
  EXPECT_TRUE(Fails(replies[5], StatusCode::kAborted, "step 4, which failed"));
  EXPECT_THAT(Numbers(replies[6]), ElementsAre(14));
  EXPECT_TRUE(IsInvalid(replies[7], "one of the 7 before"));
  EXPECT_TRUE(IsInvalid(replies[8], "step 0 has 1"));

  EXPECT_TRUE(IsInvalid(engine.Reduce({{StepResult{0}}, kSum}), "only within a Batch"));
  EXPECT_TRUE(Fails(engine.Batch(std::vector(kMaxBatchSteps + 1, steps[2])),
                    StatusCode::kResourceExhausted, "4096"));
}

TEST_F(DataBatchTest, AStoredResultKeepsItsValueForLaterSteps) {
  ASSERT_OK_AND_ASSIGN(
      const auto replies,
      engine.Batch(std::vector<absl::StatusOr<ReduceRequest>>{
          ReduceRequest{{six.view()}, kColumnSums, {To(kStore, {"t"})}},
          ReduceRequest{{six.view()}, kColumnSums, {To(kAdd, {"t"})}},
          ReduceRequest{{StepResult{0}}, kSum}, ReduceRequest{{ResidentView{"t"}}, kSum}}));
  EXPECT_THAT(Numbers(replies[2]), ElementsAre(21));
  EXPECT_THAT(Numbers(replies[3]), ElementsAre(42));
}

TEST_F(DataBatchTest, TheStepsShareTheRoomInOneReply) {
  DataEngine small({.max_result_bytes = 16});
  const absl::StatusOr<ReduceRequest> columns = ReduceRequest{{six.view()}, kColumnSums};
  ASSERT_OK_AND_ASSIGN(const auto replies,
                       small.engine.Batch(std::vector<absl::StatusOr<ReduceRequest>>{
                           columns, columns, ReduceRequest{{six.view()}, kSum}}));
  EXPECT_OK(replies[0]);
  EXPECT_TRUE(Fails(replies[1], StatusCode::kResourceExhausted, "--max-message-bytes"));
  EXPECT_OK(replies[2]);
}

// Three pages of f32, which hold 0, 1, 2 and so on.
}  // namespace
}  // namespace warpfold::test
