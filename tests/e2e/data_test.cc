// Streams, batches and shared memory on a real server, through plain generated stubs.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "tests/e2e/stub_test.h"

namespace warpfold::test {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

using Data = StubTest;

// What holds alike for both streams that a caller writes. Each starts with a tensor to replace.
template <typename Upload>
class Uploads : public Data {
 protected:
  void SetUp() override {
    Start({"--resident-bytes=16MiB", "--shutdown-grace=0"});
    version_ = Put("old").version();
    resident_bytes_ = ResidentBytes();
  }

  void ExpectNothingChanged() {
    EXPECT_EQ(ResidentBytes(), resident_bytes_);
    EXPECT_EQ(Call(&Stub::Stat, R"({"name": "t"})").value().info().version(), version_);
    EXPECT_EQ(Get().value(), "old");
  }

  // The log's line for a call comes once the call has let go of everything.
  bool LogsAnEndAfter(size_t position) {
    return Eventually(
        [&] { return server->Log().find("call ended", position) != std::string::npos; });
  }

  void ExpectRefused(const std::string& words, absl::FunctionRef<void(Upload&)> misuse) {
    SCOPED_TRACE(words);
    Upload call(*stubs);
    misuse(call);
    EXPECT_TRUE(IsInvalid(call.Finish(), words));
    ExpectNothingChanged();
  }

  // The same, after an accepted header for 8 bytes.
  void ExpectRefusedMidway(const std::string& words, absl::FunctionRef<void(Upload&)> misuse) {
    ExpectRefused(words, [&](Upload& call) {
      ASSERT_TRUE(call.Begin(8));
      misuse(call);
    });
  }

 private:
  uint64_t version_ = 0;
  int64_t resident_bytes_ = 0;
};

using UploadKinds = testing::Types<PutCall, ReduceCall>;
TYPED_TEST_SUITE(Uploads, UploadKinds);

TYPED_TEST(Uploads, ArriveWholeHoweverTheyAreCut) {
  for (const auto& [size, chunk_bytes] :
       {std::pair<size_t, size_t>{5 * kMiB + 3, kMiB + 1}, {100, 7}, {0, 1}}) {
    TypeParam call(*this->stubs);
    ASSERT_TRUE(call.Begin(size));
    call.Send("{}");
    call.Send(R"({"chunk": {}})");
    call.SendBytes(Pattern(size), chunk_bytes);
    call.End();
    ASSERT_OK(call.Finish());
    EXPECT_TRUE(this->Get().value() == Pattern(size)) << size;
  }
}

TYPED_TEST(Uploads, MayEndWithTheLastChunkAndNeedNotWaitForTheGoAhead) {
  TypeParam call(*this->stubs);
  call.Send(call.Header(3));
  call.Send(R"({"chunk": {"data": "bmV3"}, "end": true})");
  ASSERT_OK(call.Finish());
  EXPECT_EQ(this->Get().value(), "new");
}

TYPED_TEST(Uploads, NeedExactlyOneHeader) {
  this->ExpectRefused("before its first message", [](auto& call) { call.HalfClose(); });
  this->ExpectRefused("not given; the first message needs it", [](auto& call) { call.End(); });
  this->ExpectRefused("not in the first message", [](auto& call) { call.SendBytes("abc"); });
  this->ExpectRefusedMidway("only chunk and end", [](auto& call) { call.Send(call.Header(8)); });
}

TYPED_TEST(Uploads, NeedExactlyTheBytesThatWerePromised) {
  for (const size_t size : {0, 7, 9}) {
    this->ExpectRefusedMidway("bytes", [&](auto& call) {
      call.SendBytes(Pattern(size));
      call.End();
    });
  }
}

TYPED_TEST(Uploads, RefuseChunksForNoTensor) {
  for (const int tensor : {-1, 1, 3, 1 << 30}) {
    this->ExpectRefusedMidway("tensor", [&](auto& call) { call.SendBytes("12345678", 8, tensor); });
  }
}

TYPED_TEST(Uploads, NeverCommitWithoutEnd) {
  this->ExpectRefusedMidway("`end`", [](auto& call) {
    call.SendBytes("12345678");
    call.HalfClose();
  });
}

TYPED_TEST(Uploads, LeaveNothingBehindWhenCancelled) {
  for (const size_t sent : {size_t{0}, kMiB, 2 * kMiB}) {
    const size_t logged = this->server->Log().size();
    TypeParam call(*this->stubs);
    ASSERT_TRUE(call.Begin(2 * kMiB));
    call.SendBytes(Pattern(sent));
    call.Cancel();
    EXPECT_EQ(call.Finish().code(), StatusCode::kCancelled);
    ASSERT_TRUE(this->LogsAnEndAfter(logged));
    this->ExpectNothingChanged();
  }
}

TYPED_TEST(Uploads, LeaveNothingBehindWhenTheCallerDies) {
  // This style starts the program afresh, which gRPC needs. The child runs SetUp too, and so has a
  // server of its own, which it must not use.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  constexpr const char* kVariable = "DATA_TEST_SERVER";
  setenv(kVariable, this->server->address().c_str(), /*overwrite=*/0);
  const absl::Cleanup forget = [&] { unsetenv(kVariable); };
  const auto die_midway = [&] {
    PlainStubs own(getenv(kVariable));
    TypeParam call(own);
    if (!call.Begin(2 * kMiB)) return;
    call.SendBytes(Pattern(kMiB));
    raise(SIGKILL);
  };
  const size_t logged = this->server->Log().size();
  EXPECT_EXIT(die_midway(), testing::KilledBySignal(SIGKILL), "");
  ASSERT_TRUE(this->LogsAnEndAfter(logged));
  this->ExpectNothingChanged();
}

TYPED_TEST(Uploads, AreRefusedByAFullBudgetBeforeAnyChunk) {
  TypeParam call(*this->stubs);
  EXPECT_FALSE(call.Begin(17 * kMiB));
  EXPECT_TRUE(Fails(call.Finish(), StatusCode::kResourceExhausted, "--resident-bytes"));
  this->ExpectNothingChanged();
}

TYPED_TEST(Uploads, DoNotHoldUpShutdownWhenStalled) {
  TypeParam call(*this->stubs);
  ASSERT_TRUE(call.Begin(8));
  call.SendBytes("1234");
  this->server->Signal(SIGTERM);
  EXPECT_EQ(call.Finish().code(), StatusCode::kUnavailable);
  EXPECT_EQ(this->server->WaitForExit(), 0);
  EXPECT_THAT(this->server->Log(), HasSubstr("calls to cancel: "));
}

TEST_F(Data, ChunksReachAGpuAndComeBack) {
  if (!HaveSimulator()) GTEST_SKIP() << "this build has no simulator";
  Start({}, /*simulator=*/true);
  const std::string bytes = Pattern(2 * kMiB + 3);
  EXPECT_EQ(Put(bytes).device(), "cuda:0");
  EXPECT_TRUE(Get().value() == bytes);
}

TEST_F(Data, AnUploadCanFinishInTheGracePeriod) {
  Start({"--shutdown-grace=3600"});
  PutCall call(*stubs);
  ASSERT_TRUE(call.Begin(8));
  server->Signal(SIGTERM);
  ASSERT_TRUE(Eventually([&] { return !Call(&Stub::GetInfo, "{}").ok(); }));
  call.SendBytes("12345678");
  call.End();
  EXPECT_OK(call.Finish());
  EXPECT_EQ(server->WaitForExit(), 0);
}

TEST_F(Data, ADownloadThatIsNotReadEndsWithItsCallerOrTheServer) {
  Start({"--shutdown-grace=0"});
  Put(std::string(64 * kMiB, 'x'));
  const auto request = FromJson<v1::GetRequest>(R"({"tensor": {"name": "t"}})");
  v1::GetResponse header;

  grpc::ClientContext cancelled;
  const auto first = (*stubs)->Get(&cancelled, request);
  ASSERT_TRUE(first->Read(&header));
  EXPECT_TRUE(EqualsJson(header.tensor(), StreamedBytes(64 * kMiB)));
  cancelled.TryCancel();
  EXPECT_EQ(first->Finish().error_code(), grpc::CANCELLED);
  EXPECT_TRUE(server->WaitForLog("method=Get "));

  grpc::ClientContext stalled;
  const auto second = (*stubs)->Get(&stalled, request);
  ASSERT_TRUE(second->Read(&header));
  server->Signal(SIGTERM);
  EXPECT_EQ(server->WaitForExit(), 0);
}

TEST_F(Data, ResultsStreamBackInTurnUnderTheMessageLimit) {
  Start({"--max-message-bytes=2000"});
  const std::string bytes = Pattern(10'000);
  Put(bytes, 1900);
  EXPECT_EQ(Get(2000).value(), bytes);

  ReduceCall call(*stubs);
  call.Send(R"({"request": {"x": {"resident": {"name": "t"}},
    "spec": {"reductions": [{"op": "min"}, {"op": "sum"}, {"op": "max"}], "axes": {}},
    "destinations": [{}, {"discard": {}}, {}]}})");
  const v1::ReduceResponse header = call.Read().value().response();
  ASSERT_EQ(header.results_size(), 3);
  EXPECT_TRUE(EqualsJson(header.results(0).tensor(), StreamedBytes(10'000)));
  EXPECT_FALSE(header.results(1).has_tensor());
  std::vector<std::string> results(3);
  while (const std::optional<v1::ReduceStreamResponse> response = call.Read()) {
    EXPECT_LE(response->ByteSizeLong(), 2000);
    results.at(response->chunk().tensor()) += response->chunk().data();
  }
  EXPECT_OK(call.Finish());
  EXPECT_TRUE(results == std::vector<std::string>({bytes, "", bytes}));
}

TEST_F(Data, AChunkOverTheMessageLimitEndsItsUpload) {
  Start({"--max-message-bytes=2000"});
  PutCall call(*stubs);
  call.Send(call.Header(5000));
  EXPECT_LT(call.Read().value().accepted().chunk_bytes(), 2000);
  call.SendBytes(Pattern(5000));
  call.End();
  EXPECT_EQ(call.Finish().code(), StatusCode::kResourceExhausted);
  EXPECT_TRUE(Eventually([&] { return ResidentBytes() == 0; }));
  EXPECT_EQ(Get().status().code(), StatusCode::kNotFound);
}

TEST_F(Data, AUnaryCallKeepsToTheMessageLimit) {
  Start({"--max-message-bytes=4000"});
  const auto copies = [&](int count, size_t sent = 1) {
    auto request = FromJson<v1::ReduceRequest>(R"({"x": {"dtype": "DTYPE_U8", "strides": [0]},
      "spec": {"reductions": [{"op": "max"}], "axes": {}}})");
    request.mutable_x()->add_shape(count);
    request.mutable_x()->set_data(Pattern(sent));
    return stubs->Call(&Stub::Reduce, request);
  };
  constexpr StatusCode kExhausted = StatusCode::kResourceExhausted;
  EXPECT_TRUE(Fails(copies(1, 4000), kExhausted, "larger than max"));
  EXPECT_TRUE(Fails(copies(8000), kExhausted, "--max-message-bytes"));
  // The result alone would just fit.
  EXPECT_TRUE(Fails(copies(4000), kExhausted, "4000 (--max-message-bytes)"));
  EXPECT_OK(copies(3600));
}

TEST_F(Data, AWriteIsNotFailedForTheSizeOfItsReply) {
  Start({"--max-message-bytes=4000"});
  // The returned bytes just fit. With their framing they do not, and as a list much less.
  const std::string reading = R"("x": {"dtype": "DTYPE_F32", "values": [1], "shape": [1000],
    "strides": [0]}, "spec": {"reductions": [{"op": "max"}], "axes": {}})";
  const std::string writing = "{" + reading + R"(, "running": {"name": "r"}})";
  EXPECT_TRUE(Fails(Call(&Stub::Reduce, "{" + reading + "}"), StatusCode::kResourceExhausted,
                    "--max-message-bytes"));

  ASSERT_OK_AND_ASSIGN(const v1::ReduceResponse alone, Call(&Stub::Reduce, writing));
  EXPECT_EQ(alone.results(0).tensor().data().size(), 4000);
  ASSERT_OK_AND_ASSIGN(const v1::BatchResponse batch,
                       Call(&Stub::Batch, R"({"steps": [)" + writing + "]}"));
  EXPECT_EQ(batch.steps(0).response().results(0).tensor().data().size(), 4000);
  EXPECT_NE(batch.steps(0).response().running().version(), alone.running().version());
}

TEST_F(Data, EachStepOfABatchHasItsOwnStatusAndForm) {
  Start();
  const auto sum_of = [](const char* x) {
    return absl::StrCat(R"({"spec": {"reductions": [{"op": "sum"}]}, "x": )", x, "}");
  };
  ASSERT_OK_AND_ASSIGN(
      const v1::BatchResponse batch,
      Call(&Stub::Batch,
           absl::StrCat(R"({"steps": [)", sum_of(R"({"dtype": 99, "data": ""})"), ",",
                        sum_of(R"({"values": [1, 2]})"), ",", sum_of(R"({"step": {"step": 0}})"),
                        ",", sum_of(R"({"step": {"step": 1}})"), "]}")));
  ASSERT_EQ(batch.steps_size(), 4);
  EXPECT_EQ(batch.steps(0).code(), grpc::INVALID_ARGUMENT);
  EXPECT_THAT(batch.steps(0).message(), HasSubstr("x: dtype: unknown value 99"));
  EXPECT_TRUE(EqualsJson(batch.steps(1).response().results(0).tensor(),
                         R"({"dtype": "DTYPE_F64", "values": [3]})"));
  EXPECT_EQ(batch.steps(2).code(), grpc::ABORTED);
  EXPECT_TRUE(EqualsJson(batch.steps(3).response().results(0).tensor(),
                         R"({"dtype": "DTYPE_F64", "data": "AAAAAAAACEA="})"));
}

TEST_F(Data, ListComesInPagesThatFitTheMessageLimit) {
  Start({"--max-message-bytes=2048"});
  std::vector<std::string> names;
  for (char last = 'a'; last < 'k'; ++last) {
    names.push_back(std::string(255, 'n') + last);
    PutCall call(*stubs);
    call.Send(R"({"tensor": {"values": [1]}, "destination": {"store": {"name": ")" + names.back() +
              R"("}}})");
    ASSERT_OK(call.Finish());
  }
  Put("outside the prefix");

  std::vector<std::string> listed;
  auto request = FromJson<v1::ListRequest>(R"({"prefix": "n"})");
  for (bool more = true; more;) {
    ASSERT_OK_AND_ASSIGN(const v1::ListResponse page, stubs->Call(&Stub::List, request));
    EXPECT_LE(page.ByteSizeLong(), 2048);
    ASSERT_GT(page.tensors_size(), 0);
    for (const v1::TensorInfo& tensor : page.tensors()) listed.push_back(tensor.name());
    request.set_after(listed.back());
    more = page.more();
  }
  EXPECT_EQ(listed, names);
}

TEST_F(Data, AVersionFromBeforeARestartNeverMatches) {
  Start();
  const uint64_t before = Put("first").version();
  server.reset();
  Start();
  EXPECT_EQ(Get().status().code(), StatusCode::kNotFound);
  const uint64_t after = Put("second").version();
  EXPECT_NE(after, before);

  const auto guarded = [](uint64_t version, const char* more = "") {
    return absl::StrCat(R"({"tensor": {"name": "t"}, "if_version": ")", version, "\"", more, "}");
  };
  constexpr const char* kShape = R"(, "shape": [2, -1])";
  EXPECT_EQ(Call(&Stub::Drop, guarded(before)).status().code(), StatusCode::kFailedPrecondition);
  EXPECT_EQ(Call(&Stub::Reshape, guarded(before, kShape)).status().code(),
            StatusCode::kFailedPrecondition);
  ASSERT_OK_AND_ASSIGN(const v1::ReshapeResponse reshaped,
                       Call(&Stub::Reshape, guarded(after, kShape)));
  EXPECT_THAT(reshaped.info().shape(), testing::ElementsAre(2, 3));
  EXPECT_OK(Call(&Stub::Drop, guarded(reshaped.info().version())));
  EXPECT_EQ(ResidentBytes(), 0);
}

TEST_F(Data, StalledCallsFillTheServerButNotItsQuickMethods) {
  Start({"--max-calls=2"});
  const std::string sum = R"({"x": {"values": [1]}, "spec": {"reductions": [{"op": "sum"}]}})";
  PutCall first(*stubs);
  PutCall second(*stubs);
  ASSERT_TRUE(first.Begin(0) && second.Begin(0));
  EXPECT_TRUE(Fails(Call(&Stub::Reduce, sum), StatusCode::kResourceExhausted, "--max-calls"));
  EXPECT_TRUE(Fails(PutCall(*stubs).Finish(), StatusCode::kResourceExhausted, "--max-calls"));
  EXPECT_OK(Call(&Stub::List, "{}"));

  first.End();
  EXPECT_OK(first.Finish());
  EXPECT_OK(Call(&Stub::Reduce, sum));
  second.End();
  EXPECT_OK(second.Finish());
}

TEST_F(Data, SharedMemoryIsOffUnlessAllowed) {
  Start();
  EXPECT_EQ(Call(&Stub::GetInfo, "{}").value().shared_memory_prefix(), "");
  EXPECT_TRUE(Fails(Call(&Stub::RegisterRegion, R"({"name": "warpfold-data-test"})"),
                    StatusCode::kPermissionDenied, "--allow-shared-memory"));
}

TEST_F(Data, AShrunkRegionFailsOnlyTheCallsThatReadPastItsEnd) {
  Start({"--allow-shared-memory"});
  const std::string name = absl::StrCat(Call(&Stub::GetInfo, "{}").value().shared_memory_prefix(),
                                        "data-test-", getpid());
  const int object = shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  ASSERT_GE(object, 0);
  const absl::Cleanup remove = [&] {
    close(object);
    shm_unlink(name.c_str());
  };
  const std::string ones(8 * kMiB, 1);
  ASSERT_EQ(write(object, ones.data(), ones.size()), std::ssize(ones));
  const std::string region = R"({"name": ")" + name + R"("})";
  EXPECT_EQ(Call(&Stub::RegisterRegion, region).value().bytes(), 8 * kMiB);

  const auto sum = [&](size_t count) -> absl::StatusOr<uint64_t> {
    WF_ASSIGN_OR_RETURN(
        const v1::ReduceResponse response,
        Call(&Stub::Reduce,
             absl::StrCat(R"({"spec": {"reductions": [{"op": "sum"}]}, "x": {"dtype": "DTYPE_U8",
                          "shape": [)",
                          count, R"(], "shared": {"region": ")", name, R"("}}})")));
    uint64_t total = 0;
    response.results(0).tensor().data().copy(reinterpret_cast<char*>(&total), sizeof(total));
    return total;
  };
  EXPECT_EQ(sum(8 * kMiB).value(), 8 * kMiB);
  Put("kept");

  ASSERT_EQ(ftruncate(object, kMiB), 0);
  EXPECT_EQ(sum(8 * kMiB).status().code(), StatusCode::kFailedPrecondition);
  EXPECT_EQ(sum(8 * kMiB).status().code(), StatusCode::kFailedPrecondition);
  EXPECT_EQ(sum(kMiB).value(), kMiB);
  EXPECT_EQ(Get().value(), "kept");

  EXPECT_OK(Call(&Stub::UnregisterRegion, region));
  EXPECT_EQ(sum(kMiB).status().code(), StatusCode::kNotFound);
}

}  // namespace
}  // namespace warpfold::test
