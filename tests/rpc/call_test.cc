#include "server/rpc/service/server_call.h"

#include <atomic>
#include <future>
#include <latch>
#include <new>
#include <string>
#include <thread>

#include "server/rpc/admission/thread_pool.h"
#include "tests/e2e/server_process.h"
#include "tests/rpc/local_server.h"
#include "tests/rpc/stubs.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

// Runs `work` on the pool, and gives its thread once the pool has reported.
std::future<std::thread::id> RunOn(ThreadPool& pool, const std::function<void()>& work = [] {}) {
  const auto done = std::make_shared<std::promise<std::thread::id>>();
  EXPECT_OK(
      pool.Start({.work = [work] { return work(), absl::OkStatus(); },
                  .report = [done](const auto&) { done->set_value(std::this_thread::get_id()); }}));
  return done->get_future();
}

TEST(ThreadPool, GrowsToItsBoundAndThenRefuses) {
  std::latch together(4);
  ThreadPool pool(3);
  for (int k = 0; k < 3; ++k) RunOn(pool, [&] { together.arrive_and_wait(); });
  EXPECT_TRUE(
      Fails(pool.Start({}), StatusCode::kResourceExhausted, "3 calls at once (--max-calls)"));
  together.count_down();
}

TEST(ThreadPool, HasRoomAsSoonAsAJobIsReported) {
  ThreadPool pool(1);
  const std::thread::id first = RunOn(pool).get();
  for (int k = 0; k < 1000; ++k) ASSERT_EQ(RunOn(pool).get(), first);
}

TEST(ThreadPool, ReusesTheThreadThatWasLastBusy) {
  std::latch go(1);
  ThreadPool pool(2);
  auto slow = RunOn(pool, [&] { go.wait(); });
  const std::thread::id quick = RunOn(pool).get();
  go.count_down();
  const std::thread::id last = slow.get();
  EXPECT_NE(last, quick);
  EXPECT_EQ(RunOn(pool).get(), last);
}

TEST(ThreadPool, LetsIdleThreadsGoAndStartsOthers) {
  ThreadPool pool(4, std::chrono::milliseconds(1));
  for (int round = 0; round < 3; ++round) {
    std::latch together(4);
    for (int k = 0; k < 4; ++k) RunOn(pool, [&] { together.arrive_and_wait(); });
    ASSERT_TRUE(Eventually([&] { return pool.threads() == 0; }));
    EXPECT_TRUE(together.try_wait());
  }
}

TEST(ThreadPool, FinishesItsJobsBeforeItIsDestroyed) {
  std::atomic<int> done = 0;
  {
    ThreadPool pool(64);
    for (int k = 0; k < 64; ++k) RunOn(pool, [&] { ++done; });
  }
  EXPECT_EQ(done, 64);
}

using PlainCall = ReactorCall<grpc::ServerUnaryReactor>;

// Explain runs the test's handler, and GetInfo a quick one.
class GatedService : public v1::WarpfoldService::CallbackService {
 public:
  GatedService(CallGate& gate, const ServerCall::Handler& handler)
      : gate_(gate), handler_(handler) {}

  PlainCall* Explain(grpc::CallbackServerContext* context, const v1::ExplainRequest*,
                     v1::ExplainResponse*) override {
    auto* call = new PlainCall(gate_, Method::kExplain, *context);
    call->Start(Blocking::kAllowed, 0, handler_);
    return call;
  }

  PlainCall* GetInfo(grpc::CallbackServerContext* context, const v1::GetInfoRequest*,
                     v1::GetInfoResponse*) override {
    auto* call = new PlainCall(gate_, Method::kGetInfo, *context);
    call->Start(Blocking::kNever, 0, [](const auto&) { return absl::OkStatus(); });
    return call;
  }

 private:
  CallGate& gate_;
  const ServerCall::Handler& handler_;
};

class CallTest : public testing::Test {
 protected:
  absl::Status Ask() { return stubs.Call(&Stub::Explain, {}).status(); }
  absl::Status AskQuickly() { return stubs.Call(&Stub::GetInfo, {}).status(); }

  // Returns once a call is in its handler, where it stays until `release` is counted down.
  std::future<absl::Status> HoldACall() {
    auto answer = std::async(std::launch::async, [this] {
      v1::ExplainResponse response;
      return ToStatus(stubs->Explain(&held_context, {}, &response));
    });
    entered.wait();
    return answer;
  }

  std::latch entered{1};
  std::latch release{1};
  ServerCall::Handler handler = [this](const Caller& caller) {
    const std::stop_callback on_stop(caller.stop, [this] { release.count_down(); });
    entered.count_down();
    release.wait();
    return absl::OkStatus();
  };
  Metrics metrics;
  CallGate gate{metrics, {.max_calls = 1}};
  GatedService service{gate, handler};
  LocalServer server{service};
  PlainStubs stubs{server.address()};
  grpc::ClientContext held_context;
};

TEST_F(CallTest, CancellingStopsTheWorkAndCountsAsCancelled) {
  std::future<absl::Status> answer = HoldACall();
  held_context.TryCancel();
  EXPECT_EQ(answer.get().code(), StatusCode::kCancelled);
  EXPECT_EQ(gate.Close(std::chrono::minutes(2)), 0);
  EXPECT_THAT(metrics.Text(), HasSubstr(R"(requests_total{code="CANCELLED",method="Explain"} 1)"));
}

TEST_F(CallTest, AClosedGateRefusesNewCallsAndLetsOpenOnesFinish) {
  std::future<absl::Status> answer = HoldACall();
  EXPECT_EQ(gate.Close(std::chrono::seconds(0)), 1);
  EXPECT_TRUE(Fails(Ask(), StatusCode::kUnavailable, "shutting down"));
  EXPECT_TRUE(Fails(AskQuickly(), StatusCode::kUnavailable, "shutting down"));

  release.count_down();
  EXPECT_EQ(gate.Close(std::chrono::minutes(2)), 0);
  EXPECT_OK(answer.get());
}

TEST_F(CallTest, AFullGateRefusesAndCountsAllButQuickCalls) {
  std::future<absl::Status> answer = HoldACall();
  EXPECT_TRUE(Fails(Ask(), StatusCode::kResourceExhausted, "--max-calls"));
  EXPECT_THAT(metrics.Text(), HasSubstr(R"({code="RESOURCE_EXHAUSTED",method="Explain"} 1)"));
  EXPECT_OK(AskQuickly());
  release.count_down();
  EXPECT_OK(answer.get());
}

TEST_F(CallTest, AVeryLongMessageStillReachesTheCallerWithItsCode) {
  handler = [](const auto&) { return Invalid("the cause", std::string(100'000, '%')); };
  EXPECT_TRUE(IsInvalid(Ask(), "the cause"));
}

TEST_F(CallTest, AFailedAllocationEndsOnlyItsCall) {
  handler = [](const auto&) -> absl::Status { throw std::bad_alloc(); };
  EXPECT_TRUE(Fails(Ask(), StatusCode::kResourceExhausted, "out of memory"));
  EXPECT_OK(AskQuickly());
  handler = [](const auto&) -> absl::Status { throw std::logic_error("unforeseen"); };
  EXPECT_TRUE(Fails(Ask(), StatusCode::kInternal, "unforeseen"));
}

}  // namespace
}  // namespace warpfold::test
