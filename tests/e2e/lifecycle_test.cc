// Starting, configuring, limiting and stopping a real server.

#include <array>
#include <future>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "tests/e2e/served_test.h"
#include "tests/rpc/temporary_file.h"

namespace warpfold::test {
namespace {

using absl::StatusCode;
using testing::HasSubstr;
using testing::Not;

constexpr std::array<float, 4> kData = {1, 2, 3, 4};

constexpr const char* kSumOfFour =
    R"({"x": {"dtype": "DTYPE_F32", "shape": [4]}, "spec": {"reductions": [{"op": "sum"}]}})";

class Lifecycle : public ServedTest {
 protected:
  // A tiny request for hours of work.
  absl::Status ReduceEndlessly(const CallOptions& options = {}) const {
    const FoldSpec waves = {{{"s", DType::kF64, "0", "sin(x * i)", "a.s + b.s"}}, "s"};
    const TensorView repeated = View(kData, {int64_t{1} << 40}, {0});
    return client->Reduce({repeated}, {.reductions = {{.fold = waves}}}, options).status();
  }

  std::future<absl::Status> StartEndlessCall(const CallOptions& options = {}) const {
    auto answer =
        std::async(std::launch::async, [this, options] { return ReduceEndlessly(options); });
    EXPECT_TRUE(WaitForMetric("warpfold_kernel_cache_misses_total 1"));
    return answer;
  }
};

TEST_F(Lifecycle, PrintsItsVersionAndHelp) {
  EXPECT_TRUE(Exits({.flags = {"--version"}}, 0, "warpfold-server 0."));
  EXPECT_TRUE(Exits({.flags = {"--help"}}, 0, "WARPFOLD_MAX_MESSAGE_BYTES"));
}

TEST_F(Lifecycle, RefusesBadFlags) {
  EXPECT_TRUE(Exits({.flags = {"--threads=-1"}}, 2, "--threads"));
  EXPECT_TRUE(Exits({.flags = {"--no-such-flag"}}, 2, "--no-such-flag"));
  EXPECT_TRUE(Exits({.flags = {"--idle-timeout=nan"}}, 2, "--idle-timeout"));
  EXPECT_TRUE(Exits({.flags = {"--log-format=xml"}}, 2, "--log-format"));
  EXPECT_TRUE(Exits({.flags = {"--token-file", ""}}, 2, "must not be empty"));
  EXPECT_TRUE(Exits({.flags = {"--message-memory=16MiB", "--max-message-bytes=4000000"}}, 2,
                    "5 times --max-message-bytes"));
  EXPECT_TRUE(Exits({.flags = {"--device=gpu"}}, 1, "auto, cpu, cuda"));
  EXPECT_TRUE(Exits({.flags = {"--device=cuda:0,0"}}, 1, "GPU 0 is repeated"));
  EXPECT_TRUE(Exits({.flags = {"--device=cuda:999"}}, 1, "--device 'cuda:999'"));
  EXPECT_TRUE(Exits({.flags = {"--listen=127.0.0.1"}}, 1, "host:port"));
  EXPECT_TRUE(Exits({.flags = {"--listen=127.0.0.1:65536"}}, 1, "host:port"));
}

TEST_F(Lifecycle, RefusesBadVariables) {
  EXPECT_TRUE(Exits({.environment = {"WARPFOLD_TOKEN_FILE="}}, 2, "must not be empty"));
  EXPECT_TRUE(Exits({.environment = {"WARPFOLD_MAX_CALLS=0"}}, 2, "--max-calls"));
}

TEST_F(Lifecycle, ListensOnAName) {
  Serve({.flags = {"--listen=localhost:0"}});
  // By number, since the resolver that gRPC's client uses leaks on a name.
  client =
      Client::Connect(absl::StrReplaceAll(server->address(), {{"localhost", "127.0.0.1"}})).value();
  EXPECT_OK(client->Reduce("sum", View(kData)));
}

TEST_F(Lifecycle, TakesFlagsFromTheEnvironmentUnlessTheyAreGiven) {
  Serve({.flags = {"--max-message-bytes=5000"},
         .environment = {"WARPFOLD_THREADS=1", "WARPFOLD_MAX_MESSAGE_BYTES=9000"}});
  ASSERT_OK_AND_ASSIGN(const ServerInfo info, client->Info());
  EXPECT_EQ(info.devices.at(0).processors, 1);
  EXPECT_EQ(info.max_message_bytes, 5000);
}

TEST_F(Lifecycle, AutoFallsBackToTheCpuAndCudaDoesNot) {
  const std::vector<std::string> no_gpus = {"CUDA_VISIBLE_DEVICES="};
  Serve({.flags = {"--device=auto"}, .environment = no_gpus});
  EXPECT_THAT(server->Log(), HasSubstr("using the CPU, because "));
  EXPECT_TRUE(Exits({.flags = {"--device=cuda"}, .environment = no_gpus}, 1, "--device 'cuda'"));
}

TEST_F(Lifecycle, AutoTakesEveryGpuAndAListOnlyThoseNamed) {
  if (!HaveSimulator()) GTEST_SKIP() << "this build has no simulator";
  const std::vector<std::string> two_gpus = {"WARPFOLD_SIM_DEVICES=2"};
  Serve({.flags = {"--device=auto"}, .environment = two_gpus, .simulator = true});
  EXPECT_THAT(server->Log(), HasSubstr("using CUDA"));
  EXPECT_EQ(client->Info().value().devices.size(), 2);

  Serve({.flags = {"--device=cuda:1", "--streams=3"},
         .environment = two_gpus,
         .simulator = true,
         .metrics = true});
  ASSERT_OK_AND_ASSIGN(const Reply reply,
                       client->Reduce({View(kData)}, {.reductions = {{.op = "sum"}}}));
  EXPECT_EQ(reply.execution.device, "cuda:1");
  EXPECT_THAT(server->Scrape().value(), HasSubstr("warpfold_streams{device=\"cuda:1\"} 3\n"));
}

TEST_F(Lifecycle, RefusesPortsThatAreTaken) {
  Serve({.metrics = true});
  EXPECT_TRUE(Exits({.flags = {"--listen", server->address()}}, 1,
                    "cannot listen on '" + server->address() + "': the address is in use"));
  EXPECT_TRUE(Exits({.flags = {"--metrics-listen", server->metrics_address()}}, 1,
                    "--metrics-listen: cannot serve metrics"));
}

TEST_F(Lifecycle, TakesOverAUnixSocketOnlyFromADeadServer) {
  const TemporaryFile socket;
  const ServerSetup setup = {.flags = {"--listen=unix:" + socket.path(), "--metrics-listen=off"}};
  Serve(setup);
  EXPECT_THAT(server->Log(), Not(HasSubstr("metrics on")));
  EXPECT_TRUE(Exits(setup, 1, "another server is listening there"));
  EXPECT_OK(client->Reduce("sum", View(kData)));

  const Client old_client = *client;
  server.reset();
  Serve(setup);
  EXPECT_TRUE(Eventually([&] { return old_client.Health().ok(); }));
}

TEST_F(Lifecycle, BoundsTheElementsOfARequest) {
  Serve({.flags = {"--max-elements=10000"}});
  EXPECT_OK(client->Reduce("sum", View(kData, {10000}, {0})));
  EXPECT_TRUE(Fails(client->Reduce("sum", View(kData, {10001}, {0})),
                    StatusCode::kResourceExhausted, "--max-elements"));
}

TEST_F(Lifecycle, BoundsTheKernelCache) {
  Serve({.flags = {"--kernel-cache=1"}, .metrics = true});
  ASSERT_OK(client->Reduce("sum", View(kData)));
  ASSERT_OK(client->Reduce("max", View(kData)));
  EXPECT_THAT(server->Scrape().value(), HasSubstr("warpfold_kernel_cache_evictions_total 1\n"));
}

TEST_F(Lifecycle, PrecompilesBeforeTheFirstCall) {
  const TemporaryFile file(absl::StrCat("\xef\xbb\xbf[\r\n", kSumOfFour, "\r\n]\r\n"));
  for (const bool simulator : {false, true}) {
    if (simulator && !HaveSimulator()) continue;
    Serve({.flags = {"--precompile", file.path()}, .simulator = simulator});
    ASSERT_OK_AND_ASSIGN(const Reply first,
                         client->Reduce({View(kData)}, {.reductions = {{.op = "sum"}}}));
    EXPECT_TRUE(first.execution.kernel_cached) << first.execution.device;
  }
}

TEST_F(Lifecycle, ABadPrecompileEntryStopsStartUp) {
  const TemporaryFile file(absl::StrCat(
      kSumOfFour, R"({"x": {"dtype": "DTYPE_F32"}, "spec": {"reductions": [{"op": "summ"}]}})"));
  EXPECT_TRUE(Exits({.flags = {"--precompile", file.path()}}, 1, file.path() + "': entry 2: "));
  EXPECT_TRUE(Exits({.flags = {"--precompile", file.path()}}, 1, "'summ'"));
}

TEST_F(Lifecycle, CancellingACallStopsItsWork) {
  Serve({.metrics = true});
  std::stop_source caller;
  std::future<absl::Status> answer = StartEndlessCall({.stop = caller.get_token()});
  caller.request_stop();
  EXPECT_EQ(answer.get().code(), StatusCode::kCancelled);
  // A call is counted only when the engine has let go of it.
  EXPECT_TRUE(WaitForMetric(R"({code="CANCELLED",method="Reduce"} 1)"));
  EXPECT_OK(client->Reduce("sum", View(kData)));
}

TEST_F(Lifecycle, ADeadlineStopsTheWork) {
  Serve({.metrics = true});
  ASSERT_OK(client->Health());
  EXPECT_EQ(ReduceEndlessly({.timeout = std::chrono::seconds(1)}).code(),
            StatusCode::kDeadlineExceeded);
  EXPECT_TRUE(WaitForMetric(R"(warpfold_request_duration_seconds_count{method="Reduce"} 1)"));
}

TEST_F(Lifecycle, BoundsTheTimeThatARequestComputes) {
  Serve({.flags = {"--max-compute-seconds=0.2"}});
  EXPECT_THAT(std::string(ReduceEndlessly().message()), HasSubstr("--max-compute-seconds"));
  EXPECT_OK(client->Info());
}

TEST_F(Lifecycle, DrainsOnSigint) {
  Serve({.flags = {"--shutdown-grace=3600"}, .metrics = true});
  std::stop_source caller;
  std::future<absl::Status> answer = StartEndlessCall({.stop = caller.get_token()});
  server->Signal(SIGINT);
  EXPECT_TRUE(Eventually(
      [&] { return absl::StrContains(client->Info().status().message(), "shutting down"); }));
  EXPECT_TRUE(Fails(client->Health(), StatusCode::kUnavailable, "not serving"));

  caller.request_stop();
  EXPECT_EQ(answer.get().code(), StatusCode::kCancelled);
  EXPECT_EQ(server->WaitForExit(), 0);
}

TEST_F(Lifecycle, CancelsCallsThatOutlastTheGracePeriod) {
  Serve({.flags = {"--shutdown-grace=0"}, .metrics = true});
  std::future<absl::Status> answer = StartEndlessCall();
  server->Signal(SIGTERM);
  EXPECT_EQ(server->WaitForExit(), 0);
  EXPECT_EQ(answer.get().code(), StatusCode::kUnavailable);
  EXPECT_THAT(server->Log(), HasSubstr("calls to cancel: 1"));
}

TEST_F(Lifecycle, ASecondSignalEndsItAtOnce) {
  Serve({.flags = {"--shutdown-grace=3600"}, .metrics = true});
  std::future<absl::Status> answer = StartEndlessCall();
  server->Signal(SIGTERM);
  EXPECT_TRUE(server->WaitForLog("shutting down"));
  server->Signal(SIGTERM);
  EXPECT_EQ(server->WaitForExit(), 128 + SIGTERM);
  server.reset();
  EXPECT_EQ(answer.get().code(), StatusCode::kUnavailable);
}

}  // namespace
}  // namespace warpfold::test
