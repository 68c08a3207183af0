// What namespaces keep from each other, and how a call finds out that its running state is not
// here.

#include <array>
#include <cmath>
#include <functional>

#include "common/reason.h"
#include "server/cpu/cpu_device.h"
#include "server/engine/engine.h"
#include "tests/support/status.h"

namespace warpfold {
namespace {

using test::Fails;
using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;

constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;
constexpr auto kNotFound = absl::StatusCode::kNotFound;
constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;
constexpr std::array<uint8_t, 1> kSeven = {7};
const Namespace kRed = {"red"};
const Namespace kBlue = {"blue"};

TensorView Sevens(int64_t count) {
  return {DType::kU8, {{count}, {0}}, std::as_bytes(std::span(kSeven))};
}

struct NoChunks : ChunkSource {
  absl::Status Accept(std::span<const int>) override { return when_accepted(); }
  absl::StatusOr<std::optional<Chunk>> Next() override { return std::nullopt; }

  std::function<absl::Status()> when_accepted = absl::OkStatus;
};

class StoreTest : public testing::Test {
 protected:
  static std::vector<std::unique_ptr<Device>> TwoDevices() {
    std::vector<std::unique_ptr<Device>> devices(2);
    for (auto& device : devices) device = OpenCpuDevice(1).value();
    return devices;
  }

  absl::StatusOr<TensorInfo> Put(const Namespace& space, const char* name, int64_t bytes) {
    NoChunks source;
    return engine.Put(Sevens(bytes), {Destination::kStore, {name}}, source, {}, space);
  }

  absl::StatusOr<Reply> Feed(const RunningState& running, int64_t count,
                             const Namespace& space = {}) {
    ReduceRequest request = {.spec = {{{.op = "count"}}}, .running = running};
    if (count > 0) {
      request.inputs = {Sevens(count)};
      request.spec.axes = {{0}};
    }
    return engine.Reduce(request, {}, {}, space);
  }

  static int64_t CountIn(const absl::StatusOr<Reply>& reply) {
    return *reinterpret_cast<const int64_t*>(reply.value().results[0].tensor.bytes.data());
  }

  Metrics metrics;
  Engine engine{TwoDevices(), metrics, {.resident_bytes = 10 * kKiB, .working_bytes = 256 * kMiB}};
};

TEST_F(StoreTest, ANamespaceSeesNothingOfAnothersTensors) {
  const absl::Status never_there = engine.Stat("x", kBlue).status();
  ASSERT_OK_AND_ASSIGN(const TensorInfo red, Put(kRed, "x", kKiB));
  const ReduceRequest sum = {{ResidentView{"x", {}, red.id}}, {{{.op = "sum"}}}};
  NoChunks source;
  const std::vector<absl::StatusOr<ReduceRequest>> steps = {sum};
  for (const absl::Status& status :
       {engine.Stat("x", kBlue).status(), engine.Get({"x"}, {}, kBlue).status(),
        engine.Drop({"x"}, 1, {}, kBlue), engine.Reshape({"x"}, {-1}, {}, {}, kBlue).status(),
        engine.Reduce(sum, {}, {}, kBlue).status(),
        engine.ReduceIfBrief(sum, nullptr, kBlue)->status(),
        engine.ReduceStream(sum, source, {}, kBlue).status(),
        engine.Batch(steps, {}, {}, kBlue)->front().status(),
        engine.Put(Sevens(1), {Destination::kAdd, {"x"}}, source, {}, kBlue).status()}) {
    EXPECT_TRUE(Fails(status, kNotFound, std::string(never_there.message())));
  }
  EXPECT_THAT(engine.List("", "", 9, kBlue), IsEmpty());
  EXPECT_THAT(engine.Devices(kBlue), testing::Each(Field(&DeviceInfo::resident_bytes, 0)));

  EXPECT_OK(
      engine.Put(Sevens(1), {Destination::kStore, {"x"}, /*if_version=*/0}, source, {}, kBlue));
  EXPECT_THAT(engine.List("", "", 9, kRed), ElementsAre(Field(&TensorInfo::version, red.version)));
  EXPECT_THAT(metrics.Text(), testing::HasSubstr("\nwarpfold_resident_tensors 2\n"));
  EXPECT_EQ(CountIn(Feed({"seen"}, 5, kRed)), 5);
  EXPECT_EQ(CountIn(Feed({"seen"}, 1, kBlue)), 1);
}

TEST_F(StoreTest, OneQuotaCoversAllDevicesAndCanChange) {
  engine.SetQuotas({{"red", 8 * kKiB}});
  ASSERT_OK(Put(kRed, "a", 4 * kKiB));
  ASSERT_OK(Put(kRed, "b", 4 * kKiB));
  EXPECT_THAT(engine.Devices(kRed), testing::Each(Field(&DeviceInfo::resident_bytes, 4 * kKiB)));
  EXPECT_EQ(engine.DescribeNamespace(kRed).resident_bytes, 8 * kKiB);
  EXPECT_TRUE(Fails(Put(kRed, "c", 1), kExhausted, "the quota of namespace 'red'"));
  EXPECT_TRUE(Fails(Feed({"seen"}, 1, kRed), kExhausted, "the quota of namespace 'red'"));
  EXPECT_OK(Put(kBlue, "c", 1));

  engine.SetQuotas({{"red", kKiB}});
  ASSERT_OK(engine.Drop({"a"}, {}, {}, kRed));
  EXPECT_EQ(engine.DescribeNamespace(kRed).resident_bytes, 4 * kKiB);
  EXPECT_TRUE(Fails(Put(kRed, "c", 1), kExhausted, "may hold 1024"));
  engine.SetQuotas({});
  EXPECT_EQ(engine.DescribeNamespace(kRed).resident_limit_bytes, std::nullopt);
  EXPECT_OK(Put(kRed, "c", 1));
}

TEST_F(StoreTest, ARefusalDoesNotSayWhatOthersHold) {
  const absl::Status when_empty = Put(kBlue, "x", 11 * kKiB).status();
  ASSERT_OK(Put(kRed, "a", kKiB));
  ASSERT_OK(Put(kRed, "b", kKiB));
  EXPECT_TRUE(Fails(when_empty, kExhausted, "--resident-bytes"));
  EXPECT_EQ(Put(kBlue, "x", 11 * kKiB).status(), when_empty);
  EXPECT_EQ(engine.DescribeNamespace(kBlue).resident_bytes, 0);
}

TEST_F(StoreTest, LargeCallsLeaveWorkingMemoryForSmallOnes) {
  // These are gathered whole, in the working memory of the device that has their other input.
  const auto stream = [&](const Namespace& space, int64_t bytes, NoChunks source) {
    const ReduceRequest request = {.inputs = {ResidentView{"x"}},
                                   .spec = {{{.op = "count"}}},
                                   .states = {Streamed{DType::kU8, {bytes}}}};
    return engine.ReduceStream(request, source, {}, space).status();
  };
  ASSERT_OK(Put(kRed, "x", 1));
  NoChunks accepted;
  accepted.when_accepted = [] { return absl::AbortedError("accepted"); };
  EXPECT_TRUE(Fails(stream(kRed, 253 * kMiB, accepted), kExhausted, "--working-bytes"));

  NoChunks meanwhile;
  meanwhile.when_accepted = [&] {
    EXPECT_TRUE(Fails(stream(kRed, kMiB, accepted), kExhausted, "--working-bytes"));
    return stream(kRed, 100 * kKiB, accepted);
  };
  EXPECT_EQ(stream(kRed, 252 * kMiB - 64 * kKiB, meanwhile), absl::AbortedError("accepted"));
}

TEST_F(StoreTest, ARunningStateKeepsItsIdAndSpecUntilItIsLost) {
  ASSERT_OK_AND_ASSIGN(const Reply first, Feed({"seen"}, 2));
  const RunningState known = {.name = "seen", .id = first.running->id};
  EXPECT_EQ(CountIn(Feed(known, 3)), 5);
  EXPECT_EQ(CountIn(Feed({.name = "seen", .reset = true, .id = known.id}, 0)), 5);
  EXPECT_THAT(engine.Stat("seen")->running_spec->spec.axes, testing::Optional(ElementsAre(0)));
  EXPECT_EQ(CountIn(Feed(known, 1)), 1);

  ASSERT_OK(engine.Drop({"seen"}));
  EXPECT_TRUE(Fails(Feed(known, 1), kNotFound, "no tensor 'seen'"));
  EXPECT_THAT(engine.List("", "", 9), IsEmpty());
  ASSERT_OK(Feed({"seen"}, 1));
  EXPECT_TRUE(Fails(Feed(known, 1), kNotFound, "another has its name"));
  ASSERT_OK(Put({}, "seen", 1));
  EXPECT_EQ(engine.Stat("seen")->running_spec, nullptr);
}

TEST_F(StoreTest, OnlyAnotherServerThatWasAlreadyRunningIsTheWrongOne) {
  ASSERT_OK_AND_ASSIGN(const Reply first, Feed({"seen"}, 1));
  const auto after = [&](uint64_t server, double seconds_ago) {
    return Feed({.name = "seen", .last_use = LastUse{server, seconds_ago}}, 1);
  };
  const uint64_t here = first.running->server;
  ASSERT_NE(here, 0);
  EXPECT_EQ(ReasonOf(after(~here, 0).status()), Reason::kWrongServer);
  EXPECT_TRUE(test::IsInvalid(after(here, std::nan("")), "seconds_ago"));
  EXPECT_EQ(CountIn(after(here, 0)), 2);
  EXPECT_EQ(CountIn(after(~here, 1e6)), 3);
}

}  // namespace
}  // namespace warpfold
