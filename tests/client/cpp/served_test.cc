// The client against a real server, with the usual limit on messages and with a small one.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <map>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "client/cpp/client.h"
#include "client/cpp/shared_memory.h"
#include "tests/e2e/server_process.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using Numbers = std::vector<int64_t>;

constexpr int kSmallLimit = 20'000;
constexpr int64_t kRows = 700;
constexpr int64_t kColumns = 601;  // With kRows, 3.2 MiB: too much to go inline.

Numbers Iota(int64_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Numbers Values(const absl::StatusOr<Tensor>& tensor) {
  return ToVector<int64_t>(tensor.value()).value();
}

Numbers Values(const absl::StatusOr<Reply>& reply, int result = 0) {
  return Values(reply.value().results.at(result).tensor);
}

ReduceRequest Request(const char* op, std::vector<Operand> inputs, const Axes& axes = {}) {
  return {std::move(inputs), {.reductions = {{.op = op}}, .axes = axes.list()}};
}

// Gives pieces that end within elements.
Source Reading(const Numbers& numbers) {
  return [rest = std::as_bytes(std::span(numbers))](std::span<std::byte> buffer) mutable {
    const size_t size = std::min({rest.size(), buffer.size(), size_t{9999}});
    std::memcpy(buffer.data(), rest.data(), size);
    rest = rest.subspan(size);
    return size;
  };
}

// One server for each limit serves all the tests, which keeps its kernels warm.
const ServerProcess& ServerWithLimit(int limit) {
  static std::map<int, std::unique_ptr<ServerProcess>> servers;
  if (!servers.contains(limit)) {
    servers[limit] =
        ServerProcess::Start({.flags = {absl::StrCat("--max-message-bytes=", limit),
                                        "--resident-bytes=32MiB", "--allow-shared-memory"}})
            .value();
  }
  return *servers[limit];
}

class Served : public testing::TestWithParam<int> {
 protected:
  void TearDown() override {
    ASSERT_OK_AND_ASSIGN(const auto tensors, client.List());
    for (const TensorInfo& tensor : tensors) EXPECT_OK(client.Drop(View(tensor)));
  }

  const Client client = *Client::Connect(ServerWithLimit(GetParam()).address());
  const Numbers numbers = Iota(kRows * kColumns);
  const TensorView matrix = View(numbers, {kRows, kColumns});
  const int64_t total = kRows * kColumns * (kRows * kColumns - 1) / 2;
};

INSTANTIATE_TEST_SUITE_P(Limit, Served, testing::Values(kSmallLimit, 64 << 20));

TEST_P(Served, InputsAndResultsOfAnySizeAndStridesArrive) {
  for (const int64_t rows : {int64_t{1}, int64_t{10}, kRows}) {
    Numbers expected;
    for (int64_t j = kColumns - 1; j >= 0; j -= 2) {
      for (int64_t i = 0; i < rows; ++i) expected.push_back(i * kColumns + j);
    }
    const TensorView turned = View(numbers, {301, rows}, {-2, kColumns}, kColumns - 1);
    EXPECT_EQ(Values(client.Reduce("sum", turned, {.axes = Axes::None()})), expected);
    EXPECT_EQ(Values(client.Get(View(client.Put(turned).value()))), expected);
  }
}

TEST_P(Served, StreamedInputsMixWithOthersThatAreBroadcast) {
  const TensorInfo resident = client.Put(matrix).value();
  const TensorView row = View(numbers, {kColumns}, {kRows});  // Spans as much as the matrix.
  const TensorView column = View(numbers, {kRows, 1}, {kColumns, 1});
  Numbers expected(kRows);
  for (int64_t i = 0; i < kRows; ++i) {
    for (int64_t j = 0; j < kColumns; ++j) {
      expected[i] += (i * kColumns + j) * (j * kRows) - i * kColumns;
    }
  }
  const ReduceSpec spec = {.reductions = {{.op = "sum", .map = "x * y - z"}}, .axes = {{1}}};
  EXPECT_EQ(Values(client.Reduce({matrix, row, column}, spec)), expected);
  EXPECT_EQ(Values(client.Reduce({View(resident), row, column}, spec)), expected);
}

TEST_P(Served, ABroadcastIsNotSpelledOut) {
  bool chunked = false;
  const CallOptions watch = {.progress = [&](const Progress& progress) {
    chunked |= progress.direction == Progress::kUpload;
  }};
  EXPECT_THAT(
      Values(client.Reduce("dot", {View(numbers, {1 << 20, 3}, {0, 1}), View(numbers, {3}, {1})},
                           {}, watch)),
      ElementsAre(5 << 20));
  EXPECT_FALSE(chunked);
}

TEST_P(Served, AResultWhoseSizeOnlyTheServerKnowsArrives) {
  const TensorInfo resident = client.Put(matrix).value();
  EXPECT_EQ(Values(client.Reduce("max", View(resident), {.axes = Axes::None()})), numbers);
}

TEST_P(Served, ProgressReachesTheTotalInEachDirection) {
  std::map<Progress::Direction, int64_t> reached;
  const CallOptions watch = {.progress = [&](const Progress& progress) {
    EXPECT_EQ(progress.total_bytes, matrix.bytes.size());
    EXPECT_GT(progress.bytes, std::exchange(reached[progress.direction], progress.bytes));
  }};
  ASSERT_OK(client.Reduce("sum", matrix, {.axes = Axes::None()}, watch));
  EXPECT_EQ(reached[Progress::kUpload], matrix.bytes.size());
  EXPECT_EQ(reached[Progress::kDownload], matrix.bytes.size());
}

TEST_P(Served, ResidentTensorsAreWrittenSlicedAndReshaped) {
  Destination store = StoreAs("t");
  store.capacity_rows = 3;
  ASSERT_OK_AND_ASSIGN(const TensorInfo t, client.Put(View(Iota(4), {2, 2}), store));
  ASSERT_OK(client.Put(View(Numbers{4, 5}), AppendTo(View(t), t.version)));
  EXPECT_TRUE(Fails(client.Put(View(Numbers{0}), WriteTo(View(t), t.version)),
                    StatusCode::kFailedPrecondition, "version"));
  ASSERT_OK(client.Put(View(Numbers{7, 8}), WriteTo(*Slice(t, ":, 0"))));
  ASSERT_OK(client.Put(View(Numbers{10}), AddTo(View(t, {1}, {}, 5))));
  EXPECT_THAT(Values(client.Get(View(t))), ElementsAre(7, 1, 8, 3, 4, 15));

  EXPECT_THAT(client.Reshape(View(t), {-1, 3}).value().shape, ElementsAre(2, 3));
  EXPECT_THAT(Values(client.Reduce("sum", View(t), {.axes = 1})), ElementsAre(16, 22));
  ASSERT_OK(client.Put(View(Iota(6)), StoreAs("t")));
  EXPECT_EQ(client.Get(View(t)).status().code(), StatusCode::kNotFound);
  EXPECT_NE(client.Stat("t").value().id, t.id);
}

TEST_P(Served, AListHasEveryPage) {
  std::vector<ReduceRequest> steps(1200, Request("sum", {View(numbers, {1}, {1})}));
  for (int k = 0; k < std::ssize(steps); ++k) {
    steps[k].destinations = {StoreAs(absl::StrCat("many/", 1000 + k))};
  }
  ASSERT_OK(client.Batch(steps));
  ASSERT_OK(client.Put(View(Iota(1)), StoreAs("other")));
  ASSERT_OK_AND_ASSIGN(const auto tensors, client.List("many/"));
  ASSERT_EQ(tensors.size(), 1200);
  EXPECT_EQ(tensors.back().name, "many/2199");
}

TEST_P(Served, SourcesMayBeOfUnknownLength) {
  const Streamed rows = {DType::kI64, {kUnknownExtent, kColumns}};
  EXPECT_THAT(Values(client.ReduceFrom(Request("sum", {rows}), {Reading(numbers)})),
              ElementsAre(total));
  EXPECT_THAT(Values(client.ReduceFrom(Request("sum", {rows}), {Reading({})})), ElementsAre(0));
  ASSERT_OK(client.PutFrom({DType::kI64, {kRows, kColumns}}, Reading(numbers), StoreAs("t")));
  EXPECT_EQ(Values(client.GetAsync({"t"}).get()), numbers);
}

TEST_P(Served, AnUploadThatGoesWrongLeavesTheOldTensor) {
  const uint64_t version = client.Put(View(Iota(2)), StoreAs("t")).value().version;
  const Streamed longer = {DType::kI64, {kRows + 1, kColumns}};
  EXPECT_TRUE(IsInvalid(client.PutFrom(longer, Reading(numbers), StoreAs("t")), "ended after"));
  const Source broken = [](auto) { return absl::DataLossError("bad sector"); };
  EXPECT_TRUE(Fails(client.PutFrom(longer, broken, StoreAs("t")), StatusCode::kDataLoss, "sector"));
  const Source throwing = [](auto) -> size_t { throw std::runtime_error("thrown"); };
  EXPECT_THROW(client.PutFrom(longer, throwing, StoreAs("t")).IgnoreError(), std::runtime_error);
  EXPECT_TRUE(IsInvalid(client.Put(longer, StoreAs("t")), "needs a source"));
  EXPECT_TRUE(Fails(client.PutFrom({DType::kU8, {1 << 30}}, broken, StoreAs("t")),
                    StatusCode::kResourceExhausted, "--resident-bytes"));

  std::stop_source caller;
  const CallOptions call = {.stop = caller.get_token(),
                            .progress = [&](const Progress&) { caller.request_stop(); }};
  EXPECT_EQ(client.PutAsync(matrix, StoreAs("t"), call).get().status().code(),
            StatusCode::kCancelled);
  EXPECT_EQ(client.Stat("t").value().version, version);
}

TEST_P(Served, ASinkGetsTheShapeAndCanEndTheDownload) {
  const TensorInfo t = client.Put(matrix).value();
  Shape shape;
  const Sink sink = {.begin =
                         [&](const TensorInfo&, const Shape& view) {
                           shape = view;
                           return absl::OkStatus();
                         },
                     .write = [](auto) { return absl::DataLossError("disk full"); }};
  EXPECT_TRUE(Fails(client.GetInto(*Slice(t, "1:"), sink), StatusCode::kDataLoss, "disk full"));
  EXPECT_THAT(shape, ElementsAre(kRows - 1, kColumns));
}

TEST_P(Served, StatesOfAnySizeMergeAndRun) {
  // Three shards of one row each. The middle one is the largest everywhere.
  constexpr int64_t kWidth = 100'000;
  std::vector<Tensor> states;
  ReduceRequest merge = Request("argmax", {});
  ReduceRequest running = Request("argmax", {}, 0);
  running.running = {.name = "best"};
  for (const int64_t offset : {1, 2, 0}) {
    running.inputs = {View(numbers, {1, kWidth}, {}, offset * kWidth + 1)};
    ASSERT_OK(client.Reduce(running));
    ReduceRequest shard = Request("argmax", running.inputs, 0);
    shard.partial = true;
    shard.shard = {.origin = {std::ssize(states), 0}};
    states.push_back(client.Reduce(shard).value().results.at(0).tensor);
  }
  for (const Tensor& state : states) merge.states.emplace_back(state.view());
  EXPECT_EQ(Values(client.Reduce(merge)), Numbers(kWidth, 1));
  running.inputs.clear();
  EXPECT_EQ(Values(client.Reduce(running)), Numbers(kWidth, 1));
}

TEST_P(Served, ALongBatchKeepsItsOrderAndItsLinks) {
  const TensorInfo counter = client.Put(View(Numbers{0}, {})).value();
  std::vector<ReduceRequest> steps;
  for (int k = 0; k < 1500; ++k) {
    steps.push_back(Request("sum", {View(numbers, {2}, {1}, k)}));
    steps.push_back(Request("sum", {StepResult{3 * k}}));
    steps.back().destinations = {AddTo(View(counter))};
    steps.push_back(Request("sum", {View(counter)}));
  }
  steps.push_back(Request("sum", {matrix}));
  steps.push_back(Request("sum", {View(numbers, {2}, {1}, -1)}));
  steps.push_back(Request("sum", {StepResult{4501}}));
  ASSERT_OK_AND_ASSIGN(const BatchReply replies, client.BatchAsync(steps).get());
  ASSERT_EQ(replies.size(), steps.size());
  for (int k = 0; k < 1500; ++k)
    ASSERT_THAT(Values(replies[3 * k + 2]), ElementsAre((k + 1) * (k + 1)));
  EXPECT_THAT(Values(replies[4500]), ElementsAre(total));
  EXPECT_TRUE(IsInvalid(replies[4501], "x: offset is -1"));
  EXPECT_EQ(replies[4502].status().code(), StatusCode::kAborted);
}

TEST_P(Served, OnlyLinkedStepsMustFitAMessage) {
  const TensorInfo t = client.Put(matrix).value();
  const std::vector<ReduceRequest> steps = {
      Request("sum", {matrix}, 0), Request("sum", {StepResult{0}}),
      Request("sum", {View(t)}, Axes::None()), Request("sum", {View(t)})};
  ASSERT_OK_AND_ASSIGN(const BatchReply replies, client.Batch(steps));
  if (GetParam() == kSmallLimit) {
    EXPECT_TRUE(Fails(replies[1], StatusCode::kResourceExhausted, "steps 0 to 1 must share"));
  } else {
    EXPECT_THAT(Values(replies[1]), ElementsAre(total));
  }
  EXPECT_EQ(Values(replies[2]), numbers);
  EXPECT_THAT(Values(replies[3]), ElementsAre(total));
}

TEST_P(Served, SharedMemoryIsReadInPlaceAndLeavesNothing) {
  SharedView view;
  {
    ASSERT_OK_AND_ASSIGN(const SharedMemory memory, SharedMemory::Create(client, 48));
    view = memory.View<int64_t>({2, 3});
    std::ranges::copy(Iota(6), memory.data<int64_t>().begin());
    EXPECT_THAT(Values(client.Reduce("sum", view, {.axes = 1})), ElementsAre(3, 12));
    memory.data<int64_t>().back() = 100;
    EXPECT_THAT(Values(client.Reduce("sum", view, {.axes = 1})), ElementsAre(3, 107));
  }
  EXPECT_EQ(client.Reduce("sum", view).status().code(), StatusCode::kNotFound);
  EXPECT_FALSE(std::filesystem::exists("/dev/shm/" + view.region));
}

TEST_P(Served, ThreadsShareAClient) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      std::vector<std::future<absl::StatusOr<Reply>>> calls(25);
      for (int k = 0; k < 25; ++k)
        calls[k] = client.ReduceAsync(Request("sum", {View(numbers, {2}, {1}, k)}));
      auto large = client.ReduceAsync(Request("sum", {matrix}));
      EXPECT_THAT(Values(client.Reduce("sum", matrix)), ElementsAre(total));
      EXPECT_THAT(Values(large.get()), ElementsAre(total));
      for (int k = 0; k < 25; ++k) EXPECT_THAT(Values(calls[k].get()), ElementsAre(2 * k + 1));
    });
  }
}

TEST_P(Served, AClientMayGoInTheMiddleOfAnUpload) {
  std::optional<Client> brief = *Client::Connect(ServerWithLimit(GetParam()).address());
  std::atomic<bool> started = false;
  const CallOptions watch = {.progress = [&](const Progress&) {
    started = true;
    started.notify_all();
  }};
  const std::vector<uint8_t> bytes(40 << 20);
  auto endless =
      brief->ReduceAsync(Request("sum", {View(bytes, {10'000, 40 << 20}, {0, 1})}), watch);
  started.wait(false);
  brief.reset();
  EXPECT_EQ(endless.get().status().code(), StatusCode::kCancelled);
}

}  // namespace
}  // namespace warpfold::test
