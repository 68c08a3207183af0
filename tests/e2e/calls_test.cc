// The C++ client against a real server, on the CPU and on the simulated GPU.

#include <array>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"
#include "client/cpp/client.h"
#include "tests/e2e/served_test.h"

namespace warpfold::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::Not;

constexpr std::array<float, 6> kData = {1, 2, 3, 4, 6, 5};

TensorView Matrix() { return View(kData, {2, 3}); }

// The lines of a scrape without their values.
std::vector<std::string> SeriesOf(const std::string& scrape) {
  std::vector<std::string> lines = absl::StrSplit(scrape, '\n');
  for (std::string& line : lines) line = line.substr(0, line.rfind(' '));
  return lines;
}

class Calls : public ServedTest, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    if (simulated() && !HaveSimulator()) GTEST_SKIP() << "this build has no simulator";
    Serve({.simulator = simulated()});
  }

  static bool simulated() { return GetParam(); }
  static std::string device() { return simulated() ? "cuda:0" : "cpu"; }
};

INSTANTIATE_TEST_SUITE_P(On, Calls, testing::Bool(),
                         [](const auto& row) { return row.param ? "Simulator" : "Cpu"; });

TEST_P(Calls, ReduceOverTheAxesAsked) {
  ASSERT_OK_AND_ASSIGN(const Tensor total, client->Reduce("sum", Matrix()));
  EXPECT_THAT(total.layout.shape, ElementsAre());
  EXPECT_THAT(*ToVector<float>(total), ElementsAre(21));

  ASSERT_OK_AND_ASSIGN(const Tensor rows,
                       client->Reduce("sum", Matrix(), {.axes = -1, .keepdims = true}));
  EXPECT_THAT(rows.layout.shape, ElementsAre(2, 1));
  EXPECT_THAT(*ToVector<float>(rows), ElementsAre(6, 15));

  ASSERT_OK_AND_ASSIGN(const Tensor same, client->Reduce("sum", Matrix(), {.axes = Axes::None()}));
  EXPECT_THAT(*ToVector<float>(same), testing::ElementsAreArray(kData));
}

TEST_P(Calls, BroadcastAReversedView) {
  const TensorView backwards = View(kData, {3}, {-1}, 3);  // 4, 3, 2.
  ASSERT_OK_AND_ASSIGN(const Tensor dots,
                       client->Reduce("dot", {Matrix(), backwards}, {.axes = 1}));
  EXPECT_THAT(*ToVector<float>(dots), ElementsAre(16, 44));
}

TEST_P(Calls, ReturnSeveralResultsInOrderUnderTheirLabels) {
  const Reduction above = {
      .op = "count", .label = "above", .where = "x > t", .params = {{"t", 2.5}}};
  ASSERT_OK_AND_ASSIGN(const Reply reply,
                       client->Reduce({Matrix()}, {.reductions = {{.op = "argmax"}, above}}));
  ASSERT_EQ(reply.results.size(), 2);
  EXPECT_EQ(reply.results[0].label, "argmax");
  EXPECT_THAT(*ToVector<int64_t>(reply.results[0].tensor), ElementsAre(4));
  EXPECT_EQ(reply.results[1].label, "above");
  EXPECT_THAT(*ToVector<int64_t>(reply.results[1].tensor), ElementsAre(4));
}

TEST_P(Calls, RunACallersFold) {
  const FoldSpec geometric_mean = {{{"s", DType::kF64, "0", "log(f64(x))", "a.s + b.s"}},
                                   "exp(s / n)"};
  const std::array<double, 3> data = {1, 4, 16};
  ASSERT_OK_AND_ASSIGN(const Reply reply,
                       client->Reduce({View(data)}, {.reductions = {{.fold = geometric_mean}}}));
  EXPECT_EQ(reply.results[0].label, "fold");
  EXPECT_THAT(*ToVector<double>(reply.results[0].tensor),
              ElementsAre(testing::DoubleNear(4, 1e-14)));
}

TEST_P(Calls, ReportHowTheyRan) {
  const ReduceSpec spec = {.reductions = {{.op = "sum"}}, .tuning = {.strategy = Strategy::kBlock}};
  ASSERT_OK_AND_ASSIGN(const Reply cold, client->Reduce({Matrix()}, spec));
  ASSERT_OK_AND_ASSIGN(const Reply warm, client->Reduce({Matrix()}, spec));
  ASSERT_OK_AND_ASSIGN(const Explanation plan,
                       client->Explain({.inputs = {{DType::kF32, {{2, 3}}}}, .reduce = spec}));

  EXPECT_EQ(cold.execution.device, device());
  EXPECT_EQ(cold.execution.strategy, simulated() ? "block" : plan.strategy);
  EXPECT_EQ(cold.execution.kernel, plan.kernel);
  EXPECT_FALSE(cold.execution.kernel_cached);
  EXPECT_GT(cold.execution.seconds.compile, 0);
  EXPECT_GT(cold.execution.seconds.kernel, 0);
  EXPECT_TRUE(warm.execution.kernel_cached);
  EXPECT_EQ(warm.execution.seconds.compile, 0);
}

TEST_P(Calls, CarryOnAfterBadInput) {
  EXPECT_TRUE(IsInvalid(client->Reduce("summ", Matrix()), "'summ'"));
  EXPECT_TRUE(IsInvalid(client->Reduce("sum", Matrix(), {.axes = 2}), "ax"));
  EXPECT_TRUE(IsInvalid(client->Reduce("dot", {Matrix(), View(kData)}), "broadcast"));
  EXPECT_TRUE(IsInvalid(client->Reduce({Matrix()}, {.reductions = {{.op = "sum", .map = "x +"}}}),
                        "column"));

  ASSERT_OK_AND_ASSIGN(const Tensor largest, client->Reduce("max", Matrix()));
  EXPECT_THAT(*ToVector<float>(largest), ElementsAre(6));
}

TEST_P(Calls, CarryMoreThanFourMiBEachWay) {
  std::vector<double> data(600'000);
  std::iota(data.begin(), data.end(), 0);
  ASSERT_OK_AND_ASSIGN(const Tensor same,
                       client->Reduce("max", View(data), {.axes = Axes::None()}));
  EXPECT_GT(same.bytes.size(), 4 << 20);
  EXPECT_TRUE(*ToVector<double>(same) == data);
}

TEST_P(Calls, ShareOneClientBetweenThreads) {
  std::array<std::jthread, 8> callers;
  for (int k = 0; k < std::ssize(callers); ++k) {
    callers[k] = std::jthread([this, k] {
      const std::vector<int32_t> data(100, k);
      for (int round = 0; round < 5; ++round) {
        ASSERT_OK_AND_ASSIGN(const Tensor total, client->Reduce("sum", View(data)));
        EXPECT_THAT(*ToVector<int64_t>(total), ElementsAre(100 * k));
      }
    });
  }
}

TEST_P(Calls, DescribeAHealthyServer) {
  EXPECT_OK(client->Health());
  ASSERT_OK_AND_ASSIGN(const ServerInfo info, client->Info());
  EXPECT_THAT(server->Log(), HasSubstr("warpfold-server " + info.version + "\n"));
  EXPECT_EQ(info.max_message_bytes, 64 << 20);
  EXPECT_THAT(info.operations, Contains(Field(&OperationInfo::name, "logsumexp")));
  ASSERT_THAT(info.devices, Contains(Field(&DeviceInfo::name, device())));
  EXPECT_THAT(server->Log(), HasSubstr(info.devices[0].model));
}

TEST_P(Calls, AreCountedUnderFixedLabels) {
  Serve({.simulator = simulated(), .metrics = true});
  ASSERT_OK_AND_ASSIGN(const std::string before, server->Scrape());
  const ReduceSpec spec = {.reductions = {{.op = "sum", .label = "callers_label"}}};
  ASSERT_OK(client->Reduce({Matrix()}, spec));
  ASSERT_OK(client->Reduce({Matrix()}, spec));
  ASSERT_FALSE(client->Reduce("callers_op", Matrix()).ok());
  ASSERT_OK_AND_ASSIGN(const std::string after, server->Scrape());

  for (const std::string& line : std::vector<std::string>{
           R"(requests_total{code="OK",method="Reduce"} 2)",
           R"(requests_total{code="INVALID_ARGUMENT",method="Reduce"} 1)",
           R"(request_duration_seconds_count{method="Reduce"} 3)",
           R"(stage_duration_seconds_count{stage="compile"} 1)",
           R"(stage_duration_seconds_count{stage="kernel"} 2)", "reduced_bytes_total 48",
           "kernel_cache_hits_total 1", "kernel_cache_misses_total 1",
           "streams_in_use{device=\"" + device() + "\"} 0"}) {
    EXPECT_THAT(after, HasSubstr("\nwarpfold_" + line + "\n"));
  }
  EXPECT_EQ(SeriesOf(after), SeriesOf(before));
}

TEST_P(Calls, KeepCallersTextOnOneLogLine) {
  ASSERT_FALSE(client->Reduce("a\nforged line", Matrix()).ok());
  EXPECT_THAT(server->Log(), HasSubstr("forged line"));
  EXPECT_THAT(server->Log(), Not(HasSubstr("\nforged line")));
}

TEST_P(Calls, ExplainTheOtherKindOfDevice) {
  const ExplainSpec spec = {
      .inputs = {{DType::kF32, {{64, 384}}}, {DType::kF32, {{384}}}},
      .reduce = {.reductions = {{.op = "dot"}}, .axes = std::vector<int64_t>{1}},
      .arch = simulated() ? "cpu" : "sm_90",
      .listing = simulated() ? Listing::kSource : Listing::kPtx};
  const absl::StatusOr<Explanation> plan = client->Explain(spec);
  if (!kHaveCuda) {
    EXPECT_TRUE(Fails(plan, absl::StatusCode::kFailedPrecondition, "without the CUDA Toolkit"));
    return;
  }
  ASSERT_OK(plan);
  EXPECT_EQ(plan->equation, "ij,j->i");
  EXPECT_EQ(plan->arch, spec.arch);
  EXPECT_THAT(plan->results.at(0).type.layout.shape, ElementsAre(64));
  EXPECT_THAT(plan->listing, HasSubstr(simulated() ? "define " : ".target sm_90"));
}

}  // namespace
}  // namespace warpfold::test
