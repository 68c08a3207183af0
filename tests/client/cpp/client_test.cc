#include "client/cpp/client.h"

#include <array>
#include <complex>
#include <numeric>
#include <string>
#include <vector>

#include "tests/rpc/json.h"
#include "tests/rpc/local_server.h"
#include "tests/rpc/temporary_file.h"
#include "tests/support/status.h"
#include "warpfold/v1/service.grpc.pb.h"

namespace warpfold::test {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

static_assert(DTypeOf<bool>() == DType::kBool);
static_assert(DTypeOf<int8_t>() == DType::kI8 && DTypeOf<int64_t>() == DType::kI64);
static_assert(DTypeOf<uint16_t>() == DType::kU16 && DTypeOf<uint32_t>() == DType::kU32);
static_assert(DTypeOf<std::complex<float>>() == DType::kC64);

constexpr int kLimit = 1000;

// Answers Reduce with x as it arrived, except for two operations that give broken replies.
class EchoService : public v1::WarpfoldService::Service {
 public:
  grpc::Status Reduce(grpc::ServerContext*, const v1::ReduceRequest* request,
                      v1::ReduceResponse* response) override {
    last_request = *request;
    const std::string& op = request->spec().reductions(0).op();
    if (op != "no_result") *response->add_results()->mutable_tensor() = request->x();
    if (op == "short_result") response->mutable_results(0)->mutable_tensor()->set_data("?");
    return grpc::Status::OK;
  }

  grpc::Status GetInfo(grpc::ServerContext*, const v1::GetInfoRequest*,
                       v1::GetInfoResponse* response) override {
    response->set_max_message_bytes(kLimit);
    return grpc::Status::OK;
  }

  v1::ReduceRequest last_request;
};

class ClientTest : public testing::Test {
 protected:
  ClientTest() { std::iota(numbers.begin(), numbers.end(), 0); }

  std::array<int32_t, 100> numbers;
  EchoService service;
  LocalServer server{service, kLimit};
  Client client = *Client::Connect(server.address());
};

TEST_F(ClientTest, SendsOnlyTheFootprintOfAView) {
  ASSERT_OK_AND_ASSIGN(const Tensor rows, client.Reduce("sum", View(numbers, {3}, {}, 40)));
  EXPECT_THAT(*ToVector<int32_t>(rows), ElementsAre(40, 41, 42));
  EXPECT_EQ(rows.layout, (Layout{{3}}));

  ASSERT_OK_AND_ASSIGN(const Tensor reversed, client.Reduce("sum", View(numbers, {3}, {-2}, 50)));
  EXPECT_THAT(*ToVector<int32_t>(reversed), ElementsAre(46, 47, 48, 49, 50));
  EXPECT_EQ(reversed.layout, (Layout{{3}, {-2}, 4}));

  ASSERT_OK_AND_ASSIGN(const Tensor empty, client.Reduce("sum", View(numbers, {0}, {1}, 50)));
  EXPECT_EQ(empty.bytes, "");
}

TEST_F(ClientTest, TheShortFormSpellsOutItsAxes) {
  const auto sent = [&](const ReduceOptions& options) {
    EXPECT_OK(client.Reduce("sum", View(numbers, {10, 10}), options));
    return service.last_request.spec();
  };
  EXPECT_FALSE(sent({}).has_axes());
  EXPECT_THAT(sent({.axes = 0}).axes().list(), ElementsAre(0));
  EXPECT_THAT(sent({.axes = {0}}).axes().list(), ElementsAre(0));
  EXPECT_THAT(sent({.axes = {0, -1}}).axes().list(), ElementsAre(0, -1));
  EXPECT_TRUE(EqualsJson(sent({.axes = Axes::None(), .keepdims = true}),
                         R"({"reductions": [{"op": "sum"}], "axes": {}, "keepdims": true})"));
}

TEST_F(ClientTest, RefusesBadInputsWithoutSendingThem) {
  const TensorView good = View(numbers);
  EXPECT_TRUE(IsInvalid(client.Reduce("dot", {good, View(numbers, {101})}), "y: shape (101)"));
  EXPECT_TRUE(IsInvalid(client.Reduce("sum", {good, good, good, good}), "4 inputs"));
  EXPECT_TRUE(IsInvalid(client.Reduce("sum", std::vector<TensorView>()), "0 inputs"));
  EXPECT_FALSE(service.last_request.has_x());
}

TEST_F(ClientTest, ABrokenReplyIsAnInternalError) {
  for (const char* op : {"no_result", "short_result"}) {
    EXPECT_TRUE(Fails(client.Reduce(op, View(numbers)), StatusCode::kInternal, "malformed reply"));
  }
}

TEST_F(ClientTest, ATimeoutMayBeSpentOrEndless) {
  EXPECT_TRUE(Fails(client.Info({.timeout = std::chrono::seconds(0)}),
                    StatusCode::kDeadlineExceeded, server.address()));
  EXPECT_OK(client.Info({.timeout = std::chrono::duration<double>::max()}));
}

TEST(Connect, AnUnreachableServerIsNamed) {
  const TemporaryFile nothing;
  const std::string address = "unix:" + nothing.path();
  ASSERT_OK_AND_ASSIGN(const Client client, Client::Connect(address));
  const std::string words = "cannot reach a server at '" + address + "'";
  EXPECT_TRUE(Fails(client.Info(), StatusCode::kUnavailable, words));
  EXPECT_TRUE(Fails(client.Health(), StatusCode::kUnavailable, words));
}

TEST(Connect, AnAddressNeedsAHostAndAPort) {
  for (const char* address : {"", "localhost", "50051", ":50051", "localhost:", "unix:"}) {
    EXPECT_TRUE(IsInvalid(Client::Connect(address), "host:port or unix:PATH")) << address;
  }
}

TEST(ToVector, RefusesAnotherType) {
  EXPECT_TRUE(IsInvalid(ToVector<float>({DType::kI32, {}, "1234"}), "holds i32, not f32"));
}

}  // namespace
}  // namespace warpfold::test
