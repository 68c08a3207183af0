// What the client sends, retries and refuses, seen from stand-ins for the server.

#include "client/cpp/client.h"

#include <array>
#include <atomic>
#include <complex>
#include <filesystem>
#include <numeric>
#include <semaphore>
#include <string>
#include <vector>

#include "client/cpp/internal/gather.h"
#include "client/cpp/running.h"
#include "proto/status_codec.h"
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
    response->add_operations()->add_options(newest_option);
    return grpc::Status::OK;
  }

  std::string newest_option = "ddof";  // It tells a client how old the server is.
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

TEST_F(ClientTest, AServerWithoutListRegionsIsCalledTooOld) {
  EXPECT_TRUE(Fails(client.ListRegions(), StatusCode::kUnimplemented, "too old"));
}

TEST_F(ClientTest, NothingIsSentThatAnOlderServerWouldIgnore) {
  const auto too_old = [](const auto& outcome, const char* words) {
    return Fails(outcome, StatusCode::kFailedPrecondition, absl::StrCat("too old for ", words));
  };
  const ReduceRequest sum = {{View(numbers)}, {.reductions = {{.op = "sum"}}}};
  std::vector<ReduceRequest> newer(7, sum);
  newer[0].spec.reductions[0].weights = "x";
  newer[1].spec.reductions[0].if_empty = 0.0;
  newer[2].then = Then{sum.spec};
  newer[3].spec.reductions[0].fast = true;
  newer[4].destinations = {{.kind = Destination::kStore, .persist = true}};
  newer[5].running = {.name = "r", .persist = true};
  newer[6].running = {.name = "r", .id = 7};
  const std::array words = {"weights", "weights", "then", "then", "persist", "persist", "persist"};
  for (size_t k = 0; k < newer.size(); ++k) {
    EXPECT_TRUE(too_old(client.Reduce(newer[k]), words[k])) << k;
    EXPECT_TRUE(too_old(client.BatchAsync({sum, newer[k]}).get(), words[k])) << k;
  }
  EXPECT_TRUE(too_old(client.Put(View(numbers), newer[4].destinations[0]), "persist"));
  EXPECT_TRUE(too_old(client.Explain({.reduce = newer[0].spec}), "weights"));
  EXPECT_TRUE(too_old(client.Explain({.reduce = sum.spec, .then = newer[2].then}), "then"));
  EXPECT_TRUE(too_old(Running::Open(client, "r", {sum.spec}), "persist, and for handles"));
  EXPECT_FALSE(service.last_request.has_x());

  // An upgrade is noticed at once, and allows no more than it brings.
  service.newest_option = "weights";
  EXPECT_OK(client.Reduce(newer[0]));
  EXPECT_TRUE(too_old(client.Reduce(newer[2]), "then"));
  service.newest_option = "fast";
  EXPECT_OK(client.Reduce(newer[2]));
  EXPECT_TRUE(too_old(client.Reduce(newer[4]), "persist"));
}

TEST_F(ClientTest, ATimeoutMayBeSpentOrEndless) {
  EXPECT_TRUE(Fails(client.Info({.timeout = std::chrono::seconds(0)}),
                    StatusCode::kDeadlineExceeded, server.address()));
  EXPECT_OK(client.Info({.timeout = std::chrono::duration<double>::max()}));
}

// Stands in for a server that fails, stalls or watches its callers' chunks.
class Replica : public v1::WarpfoldService::Service {
 public:
  grpc::Status Reduce(grpc::ServerContext*, const v1::ReduceRequest* request,
                      v1::ReduceResponse* response) override {
    if (request->spec().reductions(0).op() == "stall") {
      stalled.release();
      resumed.wait(false);
    }
    response->add_results();
    return Outcome();
  }

  grpc::Status Batch(grpc::ServerContext*, const v1::BatchRequest* request,
                     v1::BatchResponse* response) override {
    if (++batches > batches_allowed) return {grpc::UNAVAILABLE, "going away"};
    for (int k = 0; k < request->steps_size(); ++k) {
      response->add_steps()->mutable_response()->add_results();
    }
    return Outcome();
  }

  grpc::Status ReduceStream(grpc::ServerContext*,
                            grpc::ServerReaderWriter<v1::ReduceStreamResponse,
                                                     v1::ReduceStreamRequest>* stream) override {
    v1::ReduceStreamRequest request;
    v1::ReduceStreamResponse response;
    stream->Read(&request);
    if (!fail_late && failures > 0) return Outcome();
    response.mutable_accepted()->set_chunk_bytes(100);
    response.mutable_accepted()->add_send_first(2);
    stream->Write(response);
    while (stream->Read(&request) && !request.end()) chunks.push_back(request.chunk());
    response.Clear();
    response.mutable_response()->add_results();
    if (failures <= 0) stream->Write(response);
    return Outcome();
  }

  grpc::Status Get(grpc::ServerContext*, const v1::GetRequest*,
                   grpc::ServerWriter<v1::GetResponse>* stream) override {
    v1::GetResponse message;
    message.mutable_info()->set_dtype(v1::DTYPE_U8);
    message.mutable_tensor()->set_dtype(v1::DTYPE_U8);
    message.mutable_tensor()->add_shape(4);
    message.mutable_tensor()->mutable_streamed();
    stream->Write(message);
    for (const std::string& piece : pieces) {
      message.Clear();
      message.mutable_chunk()->set_data(piece);
      stream->Write(message);
      if (failures > 0) break;
    }
    return Outcome();
  }

  grpc::Status Drop(grpc::ServerContext*, const v1::DropRequest*, v1::DropResponse*) override {
    const grpc::Status outcome = Outcome();
    return outcome.ok() ? grpc::Status(grpc::NOT_FOUND, "no such tensor") : outcome;
  }

  grpc::Status GetInfo(grpc::ServerContext*, const v1::GetInfoRequest*,
                       v1::GetInfoResponse* response) override {
    response->set_max_message_bytes(kLimit);
    return grpc::Status::OK;
  }

  void Resume() {
    resumed = true;
    resumed.notify_all();
  }

  std::atomic<int> calls = 0;
  grpc::Status failure = {grpc::UNAVAILABLE, "going away"};
  std::atomic<int> failures = 0;  // How many more calls end with it.
  bool fail_late = false;         // Whether a stream fails only after its chunks.
  std::atomic<int> batches = 0;
  int batches_allowed = 1000;
  std::vector<v1::Chunk> chunks;
  std::vector<std::string> pieces = {"ab", "cd"};
  std::counting_semaphore<> stalled{0};
  std::atomic<bool> resumed = false;

 private:
  grpc::Status Outcome() {
    ++calls;
    return failures-- > 0 ? failure : grpc::Status::OK;
  }
};

Source Zeros(size_t bytes) {
  return [bytes](std::span<std::byte> buffer) mutable {
    const size_t size = std::min({bytes, buffer.size(), size_t{37}});
    std::ranges::fill(buffer.first(size), std::byte{0});
    bytes -= size;
    return size;
  };
}

class ReplicaTest : public testing::Test {
 protected:
  ~ReplicaTest() override { first.Resume(); }

  ReduceRequest Request(const char* op = "sum") const {
    return {.inputs = {View(one)}, .spec = {.reductions = {{.op = op}}}};
  }

  // How often the first server is called with `request` if it fails once.
  int Tries(const ReduceRequest& request) {
    first.calls = 0;
    first.failures = 1;
    const bool ok = pair.Reduce(request).ok();
    EXPECT_EQ(ok, first.calls == 2);
    return first.calls;
  }

  const std::array<float, 1> one = {1};
  Replica first;
  Replica second;
  LocalServer first_server{first};
  LocalServer second_server{second};
  Client client = *Client::Connect(first_server.address(), {.retries = 2});
  Client pair = *Client::Connect(first_server.address(), {.replicas = {second_server.address()}});
};

TEST_F(ReplicaTest, AReadIsRetriedAsOftenAsAllowed) {
  first.failures = 2;
  EXPECT_OK(client.Reduce(Request()));
  first.failures = 2;
  EXPECT_OK(client.ReduceAsync(Request()).get());
  first.failures = 100;
  EXPECT_TRUE(Fails(client.Reduce(Request()), StatusCode::kUnavailable, "going away"));
  EXPECT_EQ(first.calls, 9);
}

TEST_F(ReplicaTest, ARefusedTokenIsTriedNeitherAgainNorElsewhere) {
  for (const grpc::StatusCode code : {grpc::UNAUTHENTICATED, grpc::PERMISSION_DENIED}) {
    first.failure = second.failure = {code, "refused"};
    first.failures = second.failures = 1;
    EXPECT_TRUE(Fails(pair.Reduce(Request()), static_cast<StatusCode>(code), "refused"));
  }
  EXPECT_EQ(first.calls + second.calls, 2);
}

TEST_F(ReplicaTest, AStatelessCallLeavesAnOverloadedServerForTheNext) {
  first.failure = codec::EncodeStatus(Failure(Reason::kOverloaded, "busy"));
  first.failures = 100;
  for (int k = 0; k < 2; ++k) EXPECT_OK(pair.Reduce(Request()));
  EXPECT_EQ(first.calls, 1);
  EXPECT_EQ(second.calls, 2);
}

TEST_F(ReplicaTest, ASourceIsNotReadAgainForAnOverloadedServer) {
  first.failure = codec::EncodeStatus(Failure(Reason::kOverloaded, "busy"));
  first.fail_late = true;
  first.failures = 1;
  const ReduceRequest request = {{Streamed{DType::kU8, {300}}}, Request().spec};
  EXPECT_EQ(ReasonOf(client.ReduceFrom(request, {Zeros(300)}).status()), Reason::kOverloaded);
  EXPECT_EQ(first.calls, 1);
}

TEST_F(ReplicaTest, AResetForWantOfMemoryNamesTheServersFlag) {
  first.failure = {grpc::RESOURCE_EXHAUSTED, "Received RST_STREAM with error code 11"};
  first.failures = 1;
  EXPECT_TRUE(Fails(client.Drop({"t"}), StatusCode::kResourceExhausted, "--message-memory"));
}

TEST_F(ReplicaTest, TheServersOwnTimeLimitIsNotCalledSilence) {
  first.failure = {grpc::DEADLINE_EXCEEDED, "idle for 60 s (--idle-timeout)"};
  first.failures = 1;
  EXPECT_EQ(client.Reduce(Request()).status().message(), first.failure.error_message());
}

TEST_F(ReplicaTest, AWriteIsRetriedOnlyIfASecondCopyWouldBeRefused) {
  const auto to = [&](Destination destination) {
    ReduceRequest request = Request();
    request.destinations = {std::move(destination)};
    return request;
  };
  EXPECT_EQ(Tries(to(AddTo({"t"}))), 1);
  EXPECT_EQ(Tries(to(AddTo({"t"}, 7))), 2);
  EXPECT_EQ(Tries(to(StoreAs("t"))), 1);
  EXPECT_EQ(Tries(to(StoreAs("t", 0))), 2);
  EXPECT_EQ(Tries(to(StoreAs("", 0))), 1);

  ReduceRequest request = Request();
  request.running = {.name = "r"};
  EXPECT_EQ(Tries(request), 1);
  request.running->if_version = 7;
  EXPECT_EQ(Tries(request), 2);
  EXPECT_EQ(Tries({.spec = request.spec, .running = {{.name = "r"}}}), 2);
  EXPECT_EQ(Tries({.spec = request.spec, .running = {{.name = "r", .reset = true}}}), 1);
  EXPECT_EQ(second.calls, 0);
}

TEST_F(ReplicaTest, ARefusedRetrySaysThatTheFirstTryMayHaveWorked) {
  first.failures = 1;
  EXPECT_TRUE(Fails(client.Drop({"t"}, 7), StatusCode::kNotFound, "the first try may have"));
  first.failures = 1;
  EXPECT_TRUE(Fails(client.Drop({"t"}), StatusCode::kUnavailable, "going away"));
}

TEST_F(ReplicaTest, StatelessCallsTakeTurnsAndOthersStayOnTheFirstServer) {
  for (int k = 0; k < 6; ++k) ASSERT_OK(pair.Reduce(Request()));
  EXPECT_EQ(first.calls, 3);
  EXPECT_EQ(second.calls, 3);
  for (int k = 0; k < 2; ++k) ASSERT_OK(pair.Reduce("dot", {View(one), ResidentView{"t"}}));
  for (int k = 0; k < 2; ++k) ASSERT_OK(pair.Reduce("sum", SharedView{"region"}));
  EXPECT_EQ(second.calls, 3);
}

TEST_F(ReplicaTest, StatelessCallsPassOverADeadServer) {
  const TemporaryFile nothing;
  const Client survivor = *Client::Connect("unix:" + nothing.path(),
                                           {.replicas = {second_server.address()}, .retries = 0});
  for (int k = 0; k < 2; ++k) ASSERT_OK(survivor.Reduce(Request()));
  for (int k = 0; k < 2; ++k) ASSERT_OK(survivor.Batch({{Request()}}));
  EXPECT_TRUE(Fails(survivor.Reduce("sum", ResidentView{"t"}), StatusCode::kUnavailable, "reach"));
  EXPECT_EQ(second.calls, 4);
}

TEST_F(ReplicaTest, AStreamStartsAgainUnlessItsSourceWasRead) {
  const ReduceRequest request = {{Streamed{DType::kU8, {300}}}, Request().spec};
  first.failures = 1;
  EXPECT_OK(client.ReduceFrom(request, {Zeros(300)}));
  first.fail_late = true;
  first.failures = 1;
  EXPECT_TRUE(Fails(client.ReduceFrom(request, {Zeros(300)}), StatusCode::kUnavailable, "away"));
  first.failures = 1;
  EXPECT_OK(
      client.Reduce("sum", View(std::vector<uint8_t>(3 << 20), {3, 100}, {(3 << 19) - 50, 1})));
  EXPECT_EQ(first.calls, 5);
}

TEST_F(ReplicaTest, ADownloadStartsAgainUnlessItsSinkWasUsed) {
  first.failures = 1;
  EXPECT_EQ(client.Get({"t"}).value().bytes, "abcd");
  first.failures = 1;
  const Sink sink = {.write = [](auto) { return absl::OkStatus(); }};
  EXPECT_TRUE(Fails(client.GetInto({"t"}, sink), StatusCode::kUnavailable, "going away"));
}

TEST_F(ReplicaTest, ADownloadOfTheWrongLengthIsAnInternalError) {
  for (const char* last : {"c", "cde"}) {
    first.pieces.back() = last;
    EXPECT_TRUE(Fails(client.Get({"t"}), StatusCode::kInternal, "malformed reply"));
  }
}

TEST_F(ReplicaTest, ChunksGoFirstOrInStep) {
  for (const int64_t rows : {int64_t{500}, kUnknownExtent}) {
    first.chunks.clear();
    const ReduceRequest request = {{Streamed{DType::kU8, {rows, 8}}, Streamed{DType::kU8, {500, 1}},
                                    Streamed{DType::kF64, {31}}},
                                   Request().spec};
    ASSERT_OK(client.ReduceFrom(request, {Zeros(4000), Zeros(500), Zeros(248)}));
    std::array<int64_t, 3> sent = {};
    for (const v1::Chunk& chunk : first.chunks) {
      EXPECT_LE(chunk.data().size(), 100);
      EXPECT_TRUE(chunk.tensor() == 2 || sent[2] == 248);
      sent.at(chunk.tensor()) += std::ssize(chunk.data());
      EXPECT_LE(sent[0] - 8 * sent[1], 100);
      EXPECT_LE(sent[1] - sent[0] / 8, 100);
    }
    EXPECT_THAT(sent, ElementsAre(4000, 500, 248));
  }
}

TEST_F(ReplicaTest, ABatchKeepsTheRepliesOfItsEarlierMessages) {
  ReduceRequest write = Request();
  write.destinations = {AddTo({"t"}, 7)};
  const std::vector<ReduceRequest> steps(10, Request());
  std::vector<ReduceRequest> writing = steps;
  writing.push_back(write);
  first.batches_allowed = 1;
  ASSERT_OK_AND_ASSIGN(const BatchReply replies, client.Batch(writing));
  ASSERT_EQ(replies.size(), 11);
  EXPECT_OK(replies.front());
  EXPECT_TRUE(Fails(replies.back(), StatusCode::kUnavailable, "going away"));
  EXPECT_EQ(first.batches, 2);

  EXPECT_TRUE(Fails(client.Batch(steps), StatusCode::kUnavailable, "going away"));
  EXPECT_EQ(first.batches, 5);
}

int64_t ThreadCount() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
}

TEST(Async, WaitingCallsHoldNoThreadsAndEndWithTheirClient) {
  const TemporaryFile nothing;
  std::optional<Client> client = *Client::Connect("unix:" + nothing.path(), {.retries = 1 << 20});
  std::vector<std::future<absl::StatusOr<Tensor>>> calls(500);
  const int64_t before = ThreadCount();
  for (auto& call : calls) call = client->GetAsync({"t"});
  EXPECT_LT(ThreadCount(), before + 100);
  client.reset();
  for (auto& call : calls) EXPECT_EQ(call.get().status().code(), StatusCode::kCancelled);
}

TEST_F(ReplicaTest, AnAsyncCallEndsWithItsTokenItsTimeoutOrItsClient) {
  std::stop_source caller;
  auto stopped = client.ReduceAsync(Request("stall"), {.stop = caller.get_token()});
  auto orphan = client.ReduceAsync(Request("stall"));
  first.stalled.acquire();
  first.stalled.acquire();
  EXPECT_OK(client.ReduceAsync(Request()).get());

  caller.request_stop();
  EXPECT_EQ(stopped.get().status().code(), StatusCode::kCancelled);
  auto late = client.ReduceAsync(Request("stall"), {.timeout = std::chrono::milliseconds(20)});
  EXPECT_TRUE(Fails(late.get(), StatusCode::kDeadlineExceeded, "in time"));
  client = pair;
  EXPECT_EQ(orphan.get().status().code(), StatusCode::kCancelled);
}

TEST(Gather, CopiesAnyRangeOfAnyViewInRowMajorOrder) {
  std::vector<int16_t> buffer(4000);
  std::iota(buffer.begin(), buffer.end(), 0);
  for (const Layout& layout : std::vector<Layout>{{{2, 3, 37}, {111, 37, 1}, 5},
                                                  {{2, 3, 37}, {1, 2, 6}},
                                                  {{2, 3, 37}, {-1000, 80, -2}, 2000},
                                                  {{2, 3, 37}, {0, 0, 1}},
                                                  {{3, 37, 1}, {40, 0, 99}},
                                                  {{1, 1, 1}, {7, 8, 9}, 3}}) {
    std::vector<int16_t> expected;
    for (int64_t i = 0; i < layout.shape[0]; ++i) {
      for (int64_t j = 0; j < layout.shape[1]; ++j) {
        for (int64_t k = 0; k < layout.shape[2]; ++k) {
          const std::vector<int64_t>& step = layout.strides;
          expected.push_back(buffer[layout.offset + i * step[0] + j * step[1] + k * step[2]]);
        }
      }
    }
    for (const size_t piece : {1, 5, 37, 100, 222}) {
      std::vector<int16_t> actual(expected.size());
      for (size_t at = 0; at < actual.size(); at += piece) {
        const auto into = std::span(actual).subspan(at, std::min(piece, actual.size() - at));
        internal::Gather(View(buffer, layout.shape, layout.strides, layout.offset),
                         static_cast<int64_t>(at), std::as_writable_bytes(into));
      }
      EXPECT_EQ(actual, expected) << ShapeToString(layout.strides) << " by " << piece;
    }
  }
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
