// A real server under overload, stalled callers, failing devices and signals.

#include <dlfcn.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <list>
#include <string>

#include "tests/e2e/raw_stream.h"
#include "tests/e2e/stub_test.h"
#include "tests/rpc/temporary_file.h"

namespace warpfold::test {
namespace {

using absl::StatusCode;
using testing::HasSubstr;
using testing::Not;

constexpr StatusCode kExhausted = StatusCode::kResourceExhausted;
constexpr const char* kReduce = "/warpfold.v1.WarpfoldService/Reduce";
constexpr const char* kSum =
    R"({"x": {"values": [1, 2]}, "spec": {"reductions": [{"op": "sum"}]}})";

// A request of a few bytes whose reply has `bytes`.
v1::ReduceRequest Copies(size_t bytes) {
  auto request = FromJson<v1::ReduceRequest>(R"({"x": {"dtype": "DTYPE_U8", "strides": [0],
    "data": "AQ=="}, "spec": {"reductions": [{"op": "max"}], "axes": {}}})");
  request.mutable_x()->add_shape(static_cast<int64_t>(bytes));
  return request;
}

int64_t PeakBytes(pid_t process) {
  std::ifstream status(absl::StrCat("/proc/", process, "/status"));
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  int64_t kib = 0;
  EXPECT_TRUE(status >> kib);
  return kib << 10;
}

class Faults : public StubTest {
 protected:
  void Start(std::vector<std::string> flags) {
    StartWith({.flags = std::move(flags), .metrics = true});
  }

  double Metric(const std::string& name) const {
    const std::string text = server->Scrape().value();
    return std::stod(text.substr(text.find("\n" + name + " ") + name.size() + 2));
  }

  bool HoldsNoMessages() const { return WaitForMetric("\nwarpfold_message_bytes 0"); }
};

TEST_F(Faults, UploadsPastTheMessageBudgetAreRefusedAndSmallCallsAreNot) {
  Start({"--message-memory=16MiB"});
  EXPECT_EQ(Call(&Stub::GetInfo, "{}").value().max_message_bytes(), 16 * kMiB / 5);
  std::list<PutCall> uploads;
  while (uploads.emplace_back(*stubs).Begin(0)) ASSERT_LT(uploads.size(), 16);
  EXPECT_TRUE(Fails(uploads.back().Finish(), kExhausted, "--message-memory"));
  uploads.pop_back();
  EXPECT_EQ(Metric("warpfold_calls_in_flight"), uploads.size());
  EXPECT_OK(Call(&Stub::Reduce, kSum));
  for (PutCall& upload : uploads) {
    upload.End();
    EXPECT_OK(upload.Finish());
  }
  EXPECT_TRUE(HoldsNoMessages());
}

TEST_F(Faults, AReplyCountsUntilItIsReadAndIsReservedBeforeAWrite) {
  Start({"--message-memory=160MiB"});
  v1::ReduceRequest request = Copies(31 * kMiB);
  std::list<RawStream> unread;
  for (int k = 1; k <= 3; ++k) {
    unread.emplace_back(*stubs, kReduce, request.SerializeAsString());
    ASSERT_TRUE(WaitForMetric(absl::StrCat(R"({code="OK",method="Reduce"} )", k)));
  }
  request.mutable_running()->set_name("r");
  EXPECT_TRUE(Fails(stubs->Call(&Stub::Reduce, request), kExhausted, "--message-memory"));
  EXPECT_EQ(Call(&Stub::List, "{}").value().tensors_size(), 0);
  unread.clear();
  EXPECT_TRUE(HoldsNoMessages());
}

TEST_F(Faults, AMessageIsJudgedByItsSizeOnceParsed) {
  Start({"--message-memory=16MiB"});
  v1::ReduceRequest numbers;
  numbers.mutable_x()->mutable_int_values()->Resize(1'000'000, 0);
  EXPECT_TRUE(Fails(stubs->Call(&Stub::Reduce, numbers), kExhausted, "--message-memory"));
  v1::BatchRequest steps;
  for (int k = 0; k < 200'000; ++k) steps.add_steps();
  EXPECT_TRUE(Fails(stubs->Call(&Stub::Batch, steps), kExhausted, "--message-memory"));
  EXPECT_TRUE(HoldsNoMessages());
}

TEST_F(Faults, MillionsOfEmptyEntriesAreRefusedByEveryMethod) {
  Start({"--message-memory=64MiB"});
  std::string entries;
  for (int k = 0; k < 2'000'000; ++k) entries += {'\x0a', '\0'};
  for (const auto* method : EveryMethod()) {
    EXPECT_TRUE(
        Fails(RawStream(*stubs, PathOf(*method), entries).Finish(), kExhausted, "sub-messages"))
        << method->name();
  }
}

// gRPC 1.51 applies the limit on a message's size only once all of it is in memory, so there the
// budget must act first. Current gRPC refuses the message by the length that precedes it.
TEST_F(Faults, AMessageLargerThanTheBudgetIsCutOffAsItArrives) {
  Start({"--message-memory=16MiB"});
  v1::ReduceRequest request;
  request.mutable_x()->mutable_data()->resize(64 * kMiB);
  const int64_t peak_before = PeakBytes(server->pid());
  const absl::Status status = stubs->Call(&Stub::Reduce, request).status();
  EXPECT_EQ(status.code(), kExhausted) << status;
  if (absl::StrContains(status.message(), "larger than max")) {
    EXPECT_LT(PeakBytes(server->pid()) - peak_before, 16 << 20);
  }
  EXPECT_TRUE(Eventually([&] { return Call(&Stub::Reduce, kSum).ok(); }));
}

TEST_F(Faults, ACompressedMessageIsNeverInflated) {
  Start({});
  v1::ReduceRequest request = Copies(1);
  request.mutable_x()->mutable_data()->resize(kMiB);
  grpc::ClientContext context;
  context.set_compression_algorithm(GRPC_COMPRESS_GZIP);
  v1::ReduceResponse response;
  EXPECT_TRUE(Fails(ToStatus((*stubs)->Reduce(&context, request, &response)),
                    StatusCode::kUnimplemented, "gzip"));
}

TEST_F(Faults, ReconnectingCallersLeaveNothingBehind) {
  Start({});
  const auto descriptors = [&] {
    const std::filesystem::directory_iterator open(absl::StrCat("/proc/", server->pid(), "/fd"));
    return std::distance(begin(open), end(open));
  };
  const auto reconnect = [&](int times) {
    for (int k = 0; k < times; ++k) ASSERT_OK(PlainStubs(server->address()).Call(&Stub::List, {}));
  };
  reconnect(100);
  const auto open_before = descriptors();
  const double bytes_before = Metric("process_resident_memory_bytes");
  reconnect(1000);
  EXPECT_TRUE(Eventually([&] { return descriptors() <= open_before; }));
  if (dlsym(RTLD_DEFAULT, "__asan_init") != nullptr) return;  // It sets freed memory aside.
  EXPECT_LT(Metric("process_resident_memory_bytes"), bytes_before + 4 * kMiB);
}

TEST_F(Faults, AnIdleUploadTimesOutAndFreesWhatItHeld) {
  Start({"--idle-timeout=0.3"});
  const auto stall = [&](auto&& call) {
    call.Begin(2 * kMiB);
    call.SendBytes(Pattern(kMiB));
    EXPECT_TRUE(Fails(call.Finish(), StatusCode::kDeadlineExceeded, "--idle-timeout"));
  };
  stall(PutCall(*stubs));
  stall(ReduceCall(*stubs));
  EXPECT_TRUE(Fails(PutCall(*stubs).Finish(), StatusCode::kDeadlineExceeded, "--idle-timeout"));
  EXPECT_TRUE(WaitForMetric(R"({code="DEADLINE_EXCEEDED",method="Put"} 2)"));
  EXPECT_TRUE(HoldsNoMessages());
  EXPECT_EQ(ResidentBytes(), 0);
  EXPECT_EQ(Metric(R"(warpfold_working_bytes{device="cpu"})"), 0);
  v1::ReduceRequest store = Copies(1);
  store.add_destinations()->mutable_store()->set_name("t");
  EXPECT_OK(stubs->Call(&Stub::Reduce, store));
}

TEST_F(Faults, ADownloadOrAReplyThatIsNotReadTimesOutAndFreesWhatItHeld) {
  Start({"--idle-timeout=1", "--message-memory=512MiB"});
  v1::ReduceRequest store = Copies(64 * kMiB);
  store.add_destinations()->mutable_store()->set_name("t");
  ASSERT_OK(stubs->Call(&Stub::Reduce, store));
  RawStream download(*stubs, "/warpfold.v1.WarpfoldService/Get",
                     StringField(1, StringField(1, "t")));
  download.Read();
  RawStream reply(*stubs, kReduce, Copies(48 * kMiB).SerializeAsString());
  ASSERT_OK(Call(&Stub::Drop, R"({"tensor": {"name": "t"}})"));
  ASSERT_TRUE(WaitForMetric(R"({code="OK",method="Reduce"} 2)"));
  EXPECT_TRUE(HoldsNoMessages());
  EXPECT_EQ(ResidentBytes(), 0);
  EXPECT_TRUE(Fails(download.Finish(), StatusCode::kDeadlineExceeded, "--idle-timeout"));
  EXPECT_TRUE(Fails(reply.Finish(), StatusCode::kDeadlineExceeded, "--idle-timeout"));
}

TEST_F(Faults, ACallThatIsWorkingIsNotIdle) {
  Start({"--idle-timeout=0.2"});
  auto endless = FromJson<v1::ReduceRequest>(R"json({"x": {"values": [1], "strides": [0],
    "shape": [1099511627776]}, "spec": {"reductions": [{"op": "sum", "map": "sin(x * i)"}]}})json");
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(1));
  v1::ReduceResponse response;
  const absl::Status status = ToStatus((*stubs)->Reduce(&context, endless, &response));
  EXPECT_EQ(status.code(), StatusCode::kDeadlineExceeded);
  EXPECT_THAT(status.ToString(), Not(HasSubstr("--idle-timeout")));
}

TEST_F(Faults, ADeviceOutOfMemoryFailsOneRequest) {
  if (!HaveSimulator()) GTEST_SKIP() << "this build has no simulator";
  StartWith({.environment = {"WARPFOLD_SIM_FAIL=cuModuleLoadData:2:2"}, .simulator = true});
  EXPECT_EQ(Call(&Stub::Reduce, kSum).status().code(), kExhausted);
  EXPECT_EQ(Call(&Stub::Reduce, kSum).value().results(0).tensor().values(0), 3);
  EXPECT_EQ(HealthOf(*stubs, ""), kServing);
}

TEST_F(Faults, AFatalDeviceErrorFailsWhatIsInFlightAndHealthAndTheProcess) {
  if (!HaveSimulator()) GTEST_SKIP() << "this build has no simulator";
  // The first launch is the probe at the start. With `+`, an error leaves the context unusable.
  const std::vector<std::pair<std::string, std::string>> errors = {
      {"700:2", "ILLEGAL_ADDRESS"}, {"999+:2", "CUDA_ERROR_UNKNOWN"}};
  for (const auto& [error, words] : errors) {
    SCOPED_TRACE(error);
    StartWith(
        {.flags = {"--shutdown-grace=3600", "--idle-timeout=3600", "--health-listen=127.0.0.1:0"},
         .environment = {"WARPFOLD_SIM_FAIL=cuLaunchKernel:" + error},
         .simulator = true});
    RawStream ready(*stubs, kHealthWatch, "");
    RawStream live(PlainStubs(server->health_address()), kHealthWatch, StringField(1, "liveness"));
    ASSERT_EQ(ready.Read(), kServing);
    ASSERT_EQ(live.Read(), kServing);
    PutCall bystander(*stubs);
    ASSERT_TRUE(bystander.Begin(8));

    EXPECT_TRUE(Fails(Call(&Stub::Reduce, kSum), StatusCode::kUnavailable, words));
    EXPECT_TRUE(Fails(bystander.Finish(), StatusCode::kUnavailable, words));
    EXPECT_EQ(ready.Read(), kNotServing);
    EXPECT_EQ(live.Read(), kNotServing);
    EXPECT_EQ(server->WaitForExit(), 1);
    EXPECT_THAT(server->Log(), HasSubstr("error a device has failed"));
    server.reset();
  }
}

TEST_F(Faults, ADrainingServerIsLiveButNotReady) {
  Start({"--shutdown-grace=3600"});
  EXPECT_EQ(Metric("warpfold_ready"), 1);
  PutCall open(*stubs);
  ASSERT_TRUE(open.Begin(0));
  server->Signal(SIGTERM);
  ASSERT_TRUE(Eventually([&] { return !Call(&Stub::GetInfo, "{}").ok(); }));
  for (const char* service : {"", "readiness", "warpfold.v1.WarpfoldService"}) {
    EXPECT_EQ(HealthOf(*stubs, service), kNotServing) << service;
  }
  EXPECT_EQ(HealthOf(*stubs, "liveness"), kServing);
  EXPECT_EQ(Metric("warpfold_ready"), 0);
  open.End();
  EXPECT_OK(open.Finish());
  EXPECT_EQ(server->WaitForExit(), 0);
}

TEST_F(Faults, ShutdownOutlastsAStalledUploadAWatcherAndALongCompile) {
  Start({"--shutdown-grace=1", "--idle-timeout=3600", "--max-compute-seconds=1e9"});
  PutCall stalled(*stubs);
  ASSERT_TRUE(stalled.Begin(8));
  RawStream watcher(*stubs, kHealthWatch, "");
  ASSERT_EQ(watcher.Read(), kServing);
  auto request = FromJson<v1::ReduceRequest>(
      R"({"x": {"values": [1], "strides": [0], "shape": [68719476736]}})");
  for (int k = 0; k < 32; ++k) {
    v1::Reduction& reduction = *request.mutable_spec()->add_reductions();
    reduction.set_op("logsumexp");
    reduction.set_label(absl::StrCat(k));
    reduction.set_map(absl::StrCat("log(exp(x * i + ", k, ") + 1)"));
  }
  RawStream compiling(*stubs, kReduce, request.SerializeAsString());
  ASSERT_TRUE(WaitForMetric("warpfold_kernel_cache_misses_total 1"));

  server->Signal(SIGTERM);
  EXPECT_EQ(watcher.Read(), kNotServing);
  EXPECT_EQ(stalled.Finish().code(), StatusCode::kUnavailable);
  EXPECT_EQ(compiling.Finish().code(), StatusCode::kUnavailable);
  EXPECT_EQ(server->WaitForExit(), 0);
}

// Reading a pipe that nobody writes to stands for any work that never returns.
TEST_F(Faults, AServerStuckInStartUpIsLiveButNotReadyAndStillStops) {
  const TemporaryFile pipe;
  ASSERT_EQ(mkfifo(pipe.path().c_str(), S_IRWXU), 0);
  ServerProcess stuck({.flags = {"--precompile", pipe.path(), "--health-listen=127.0.0.1:0",
                                 "--shutdown-grace=0"}});
  ASSERT_TRUE(stuck.WaitForLog("health on"));
  const std::ofstream silent(pipe.path());  // This waits until the server has opened it too.
  const PlainStubs probe(stuck.health_address());
  EXPECT_EQ(HealthOf(probe, ""), kNotServing);
  EXPECT_EQ(HealthOf(probe, "liveness"), kServing);
  stuck.Signal(SIGTERM);
  EXPECT_EQ(stuck.WaitForExit(), 0);
  EXPECT_THAT(stuck.Log(), HasSubstr("without waiting for work"));
}

}  // namespace
}  // namespace warpfold::test
