// Reasons, warnings and explanations from a real server, and how a reply is waited for.
// ../retry_cases.yaml has what the client does after each reason.

#include <google/protobuf/descriptor.h>

#include <memory>
#include <optional>
#include <vector>

#include "client/cpp/client.h"
#include "client/cpp/internal/polling.h"
#include "tests/e2e/server_process.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using testing::Contains;
using testing::Field;
using testing::SizeIs;

class RealServer : public testing::Test {
 protected:
  static ReduceRequest Sum(Operand x) { return {{std::move(x)}, {.reductions = {{.op = "sum"}}}}; }

  const std::unique_ptr<ServerProcess> server =
      ServerProcess::Start({.flags = {"--max-message-bytes=20000", "--resident-bytes=1MiB",
                                      "--max-compute-seconds=1"}})
          .value();
  const Client client = *Client::Connect(server->address());
  const std::vector<double> numbers = std::vector<double>(200'000, 0.5);
  const TensorView one = View(numbers, {1}, {1});
};

TEST_F(RealServer, AFailedCallHasItsReason) {
  EXPECT_EQ(ReasonOf(client.Put(View(numbers)).status()), Reason::kMemoryLimit);
  const ReduceSpec many = {.reductions = std::vector<Reduction>(33, {.op = "sum"})};
  EXPECT_EQ(ReasonOf(client.Reduce(one, many).status()), Reason::kRequestLimit);
  const TensorView endless = View(numbers, {int64_t{1} << 39}, {0});
  EXPECT_EQ(ReasonOf(client.ReduceAsync(Sum(endless)).get().status()), Reason::kComputeLimit);
  EXPECT_EQ(ReasonOf(client.Stat("absent").status()), std::nullopt);
}

TEST_F(RealServer, AFailedStepHasItsReason) {
  ASSERT_OK_AND_ASSIGN(const TensorInfo t, client.Put(View(numbers, {5000}, {1})));
  std::vector steps = {Sum(View(t)), Sum(StepResult{0}), Sum(ResidentView{"absent"})};
  steps[0].spec.axes.emplace();
  ASSERT_OK_AND_ASSIGN(const BatchReply replies, client.Batch(steps));
  EXPECT_EQ(ReasonOf(replies[0].status()), Reason::kMessageTooLarge);
  EXPECT_EQ(ReasonOf(replies[1].status()), Reason::kStepFailed);
  EXPECT_EQ(ReasonOf(replies[2].status()), std::nullopt);
}

TEST_F(RealServer, ARequestThatGrpcRefusesForItsSizeGetsAReason) {
  const Reduction histogram = {.op = "histogram", .edges = std::vector<double>(5000)};
  const ExplainSpec spec = {.inputs = {{DType::kF64}}, .reduce = {.reductions = {histogram}}};
  EXPECT_EQ(ReasonOf(client.Explain(spec).status()), Reason::kMessageTooLarge);
  EXPECT_EQ(ReasonOf(client.Reduce(one, spec.reduce).status()), Reason::kMessageTooLarge);
}

TEST_F(RealServer, WarningsArriveInEveryKindOfReply) {
  const ReduceSpec spec = {.reductions = {{.op = "count", .where = "0 < x < 1"}}};
  EXPECT_THAT(client.Reduce(one, spec).value().warnings, SizeIs(1));
  EXPECT_THAT(client.Reduce(View(numbers), spec).value().warnings, SizeIs(1));
  const std::vector<ReduceRequest> steps = {{{one}, spec}, Sum(one)};
  ASSERT_OK_AND_ASSIGN(const BatchReply replies, client.Batch(steps));
  EXPECT_THAT(replies[0].value().warnings, SizeIs(1));
  EXPECT_THAT(replies[1].value().warnings, SizeIs(0));
  EXPECT_THAT(client.Explain({{{DType::kF64}}, spec}).value().warnings, SizeIs(1));
}

TEST_F(RealServer, AnExplanationListsTheStepsOfAGroupedSum) {
  ASSERT_OK_AND_ASSIGN(const Explanation explanation,
                       client.Explain({.inputs = {{DType::kF32, {{100}}}},
                                       .reduce = {.reductions = {{.op = "sum"}}},
                                       .groups = TensorType{DType::kI32, {{100}}},
                                       .num_groups = 7}));
  EXPECT_EQ(explanation.results.at(0).type.layout.shape, Shape{7});
  for (const char* kind : {"key check", "grouped fold"}) {
    EXPECT_THAT(explanation.steps, Contains(Field(&Explanation::Step::kind, kind)));
  }
}

TEST(Descriptors, GooglesErrorMessagesAreLeftForAProgramToDefine) {
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  ASSERT_NE(pool.FindMessageTypeByName("warpfold.v1.FailureInfo"), nullptr);
  EXPECT_EQ(pool.FindMessageTypeByName("google.rpc.ErrorInfo"), nullptr);
}

TEST(Polling, IsBriefAndOnlyFollowsManyShortWaitsInARow) {
  using internal::Polling;
  Polling polling;
  for (int round = 0; round < 2; ++round) {
    for (int wait = 0; wait < Polling::kShortWaitsBeforePolling; ++wait) {
      EXPECT_FALSE(polling.GoesOn({}));
      polling.EndWait(Polling::kShortWait / 2);
    }
    polling.EndWait(Polling::kShortWait / 2);
    EXPECT_TRUE(polling.GoesOn(Polling::kShortWait / 2));
    EXPECT_FALSE(polling.GoesOn(Polling::kShortWait));
    polling.EndWait(Polling::kShortWait);
  }
}

}  // namespace
}  // namespace warpfold::test
