#include "server/rpc/call.h"

#include <future>
#include <latch>
#include <string>

#include "client/cpp/client.h"
#include "tests/rpc/local_server.h"
#include "tests/support/status.h"
#include "warpfold/v1/service.grpc.pb.h"

namespace warpfold::test {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

// Lets one call in and hands it, still open, to the test.
class HoldingService : public v1::WarpfoldService::CallbackService {
 public:
  explicit HoldingService(CallGate& gate) : gate_(gate) {}

  grpc::ServerUnaryReactor* GetInfo(grpc::CallbackServerContext* context, const v1::GetInfoRequest*,
                                    v1::GetInfoResponse*) override {
    return gate_.Handle(Method::kGetInfo, *context, [&](Call& call) {
      held_.set_value(&call);
      return absl::OkStatus();
    });
  }

  Call& WaitForCall() { return *held_.get_future().get(); }

 private:
  CallGate& gate_;
  std::promise<Call*> held_;
};

class CallTest : public testing::Test {
 protected:
  std::future<absl::Status> Ask(const CallOptions& options = {}) {
    return std::async(std::launch::async,
                      [this, options] { return client.Info(options).status(); });
  }

  Metrics metrics;
  CallGate gate{metrics};
  HoldingService service{gate};
  LocalServer server{service};
  Client client = *Client::Connect(server.address());
};

TEST_F(CallTest, CancellingStopsTheWorkAndCountsAsCancelled) {
  std::stop_source caller;
  std::future<absl::Status> answer = Ask({.stop = caller.get_token()});
  Call& call = service.WaitForCall();
  EXPECT_FALSE(call.stop_token().stop_requested());

  std::latch stopped(1);
  const std::stop_callback on_stop(call.stop_token(), [&] { stopped.count_down(); });
  caller.request_stop();
  stopped.wait();
  call.End(absl::OkStatus());

  EXPECT_EQ(answer.get().code(), StatusCode::kCancelled);
  EXPECT_THAT(metrics.Text(), HasSubstr(R"(requests_total{code="CANCELLED",method="GetInfo"} 1)"));
}

TEST_F(CallTest, AClosedGateRefusesNewCallsAndLetsOpenOnesFinish) {
  std::future<absl::Status> answer = Ask();
  Call& call = service.WaitForCall();

  EXPECT_EQ(gate.Close(std::chrono::seconds(0)), 1);
  EXPECT_TRUE(Fails(client.Info(), StatusCode::kUnavailable, "shutting down"));

  call.End(absl::OkStatus());
  EXPECT_EQ(gate.Close(std::chrono::minutes(2)), 0);
  EXPECT_OK(answer.get());
}

TEST_F(CallTest, AVeryLongMessageStillReachesTheCallerWithItsCode) {
  std::future<absl::Status> answer = Ask();
  service.WaitForCall().End(absl::InvalidArgumentError("the cause" + std::string(100'000, '%')));
  EXPECT_TRUE(IsInvalid(answer.get(), "the cause"));
}

}  // namespace
}  // namespace warpfold::test
