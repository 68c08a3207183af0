#include "server/engine/engine.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <future>
#include <latch>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "server/cpu/cpu_device.h"
#include "tests/support/status.h"

namespace warpfold {
namespace {

using test::Fails;
using test::IsInvalid;
using testing::HasSubstr;

constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;
constexpr std::array<float, 6> kSix = {1, 2, 3, 4, 5, 6};
const ReduceSpec kSum = {{{.op = "sum"}}};

TensorView Six(const Layout& layout = {{2, 3}}) {
  return {DType::kF32, layout, std::as_bytes(std::span(kSix))};
}

// One element, seen `count` times.
TensorView Repeated(int64_t count) { return Six({{count}, {0}}); }

// It takes some nanoseconds for each function, and each element.
ReduceSpec Costly(int functions) {
  std::string map = "0.0";
  for (int k = 1; k <= functions; ++k) absl::StrAppend(&map, " + sin(x * i + ", k, ")");
  return {{{.op = "sum", .map = map}}};
}

// A caller who sends `chunks`, then says that the data is complete.
struct Sender : ChunkSource {
  absl::Status Accept(std::span<const int>) override {
    accepted = true;
    return absl::OkStatus();
  }
  absl::StatusOr<std::optional<Chunk>> Next() override {
    return sent < chunks.size() ? std::optional(chunks[sent++]) : std::nullopt;
  }

  std::vector<Chunk> chunks;
  size_t sent = 0;
  bool accepted = false;
};

// The CPU, with a hook before each compilation.
class HookedDevice : public Device {
 public:
  explicit HookedDevice(const std::function<absl::Status(const Task&)>& hook) : hook_(hook) {}

  const DeviceInfo& info() const override { return cpu_->info(); }
  const Compiler& compiler() const override { return cpu_->compiler(); }
  DeviceUsage usage() const override { return cpu_->usage(); }
  UsableMemory usable_memory() const override { return cpu_->usable_memory(); }
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return cpu_->Allocate(bytes);
  }
  std::unique_ptr<Queue> LeaseQueue() override { return cpu_->LeaseQueue(); }
  absl::StatusOr<std::shared_ptr<const Kernel>> Load(const Task& task) override {
    if (hook_) WF_RETURN_IF_ERROR(hook_(task));
    return cpu_->Load(task);
  }

 private:
  const std::function<absl::Status(const Task&)>& hook_;
  std::unique_ptr<Device> cpu_ = OpenCpuDevice(2).value();
};

class EngineTest : public testing::Test {
 protected:
  explicit EngineTest(EngineOptions options = {.kernel_cache_entries = 2})
      : engine(Devices(), metrics, std::move(options)) {}

  void AwaitMetric(const std::string& line) const {
    while (metrics.Text().find("warpfold_" + line + "\n") == std::string::npos) {
      std::this_thread::yield();
    }
  }

  std::vector<std::unique_ptr<Device>> Devices() {
    std::vector<std::unique_ptr<Device>> devices;
    devices.push_back(std::make_unique<HookedDevice>(before_compiling));
    return devices;
  }

  std::future<absl::Status> Start(const TensorView& x, const ReduceSpec& spec,
                                  std::stop_token stop = {}) {
    return std::async(std::launch::async,
                      [=, this] { return engine.Reduce(ReduceRequest{{x}, spec}, stop).status(); });
  }

  std::function<absl::Status(const Task&)> before_compiling;
  Metrics metrics;
  Engine engine;
};

TEST_F(EngineTest, AReplySaysHowItRan) {
  ASSERT_OK_AND_ASSIGN(const Reply cold, engine.Reduce({Six()}, kSum));
  ASSERT_OK_AND_ASSIGN(const Reply warm, engine.Reduce({Six({{6}})}, kSum));
  EXPECT_EQ(cold.execution.device, "cpu");
  EXPECT_FALSE(cold.execution.kernel_cached);
  EXPECT_GT(cold.execution.seconds.compile, 0);
  EXPECT_TRUE(warm.execution.kernel_cached);
  EXPECT_EQ(warm.execution.seconds.compile, 0);
  EXPECT_EQ(warm.execution.kernel, cold.execution.kernel);
  EXPECT_THAT(metrics.Text(), HasSubstr("warpfold_reduced_bytes_total 48\n"));
  EXPECT_THAT(metrics.Text(), HasSubstr("warpfold_device_memory_used_bytes{device=\"cpu\"} 0\n"));
}

TEST_F(EngineTest, ACompilationHoldsUpNoOtherCall) {
  std::latch release(1);
  before_compiling = [&](const Task& task) {
    if (task.fold.uses_index()) release.wait();
    return absl::OkStatus();
  };
  std::vector<std::future<absl::Status>> waiting(64);
  for (std::future<absl::Status>& status : waiting) status = Start(Six(), {{{.op = "argmax"}}});
  EXPECT_OK(engine.Reduce({Six()}, kSum));
  release.count_down();
  for (std::future<absl::Status>& status : waiting) EXPECT_OK(status.get());
}

TEST_F(EngineTest, AStopEndsTheWaitForACompilationWhoseKernelIsStillKept) {
  std::latch started(1);
  std::latch release(1);
  before_compiling = [&](const Task&) {
    started.count_down();
    release.wait();
    return absl::OkStatus();
  };
  std::stop_source stop;
  std::future<absl::Status> impatient = Start(Six(), kSum, stop.get_token());
  started.wait();
  stop.request_stop();
  EXPECT_TRUE(Fails(impatient.get(), absl::StatusCode::kCancelled, "before it ran"));
  release.count_down();
  EXPECT_OK(engine.Reduce({Six()}, kSum));
  EXPECT_THAT(metrics.Text(), HasSubstr("warpfold_kernel_cache_misses_total 1\n"));
}

TEST_F(EngineTest, OnlyASmallReadWithACachedKernelIsBrief) {
  const ReduceRequest small = {{Six({{1000}, {0}})}, kSum};
  const ReduceRequest large = {{Six({{100000}, {0}})}, kSum};
  EXPECT_FALSE(engine.ReduceIfBrief(small));
  EXPECT_THAT(metrics.Text(), HasSubstr("warpfold_kernel_cache_misses_total 0\n"));
  ASSERT_OK(engine.Reduce(large));
  ASSERT_OK_AND_ASSIGN(const Reply patient, engine.Reduce(small));
  ASSERT_OK_AND_ASSIGN(const Reply brief, engine.ReduceIfBrief(small).value());
  EXPECT_EQ(brief.results[0].tensor.bytes, patient.results[0].tensor.bytes);

  EXPECT_FALSE(engine.ReduceIfBrief(large));
  EXPECT_FALSE(engine.ReduceIfBrief({small.inputs, kSum, {{Destination::kStore}}}));
  EXPECT_TRUE(IsInvalid(engine.ReduceIfBrief({{Six({{7}})}, kSum}).value(), "needs 28 bytes"));
}

TEST_F(EngineTest, ABriefReadDoesNotWaitForAWrite) {
  const ReduceRequest read = {{ResidentView{"t"}}, kSum};
  ASSERT_OK(engine.Reduce({{Six()}, {kSum.reductions, {{0}}}, {{Destination::kStore, {"t"}}}}));
  ASSERT_OK(engine.Reduce(read));
  EXPECT_TRUE(engine.ReduceIfBrief(read));

  std::latch started(1);
  std::latch release(1);
  before_compiling = [&](const Task& task) {
    if (task.fold.uses_index()) {
      started.count_down();
      release.wait();
    }
    return absl::OkStatus();
  };
  const std::jthread writer([&] {
    EXPECT_OK(engine.Reduce({{Six()}, {{{.op = "argmax"}}}, {{Destination::kWrite, {"t"}}}}));
  });
  started.wait();
  EXPECT_FALSE(engine.ReduceIfBrief(read));
  release.count_down();
}

TEST_F(EngineTest, AFailedCompilationFailsOnlyItsCall) {
  before_compiling = [](const Task&) { return absl::InternalError("out of luck"); };
  EXPECT_TRUE(Fails(engine.Reduce({Six()}, kSum), absl::StatusCode::kInternal, "out of luck"));
  before_compiling = nullptr;
  EXPECT_OK(engine.Reduce({Six()}, kSum));
}

TEST_F(EngineTest, CallersStayRightWhileTheirKernelsAreEvicted) {
  std::vector<std::jthread> callers;
  for (const auto& [op, wanted] :
       {std::pair("sum", 21.0), {"prod", 720}, {"min", 1}, {"max", 6}, {"mean", 3.5}}) {
    callers.emplace_back([this, op = op, wanted = wanted] {
      for (int round = 0; round < 20; ++round) {
        ASSERT_OK_AND_ASSIGN(const Reply reply, engine.Reduce({Six()}, {{{.op = op}}}));
        EXPECT_EQ(ReadElement(DType::kF32, reply.results[0].tensor.view().bytes.data()),
                  Scalar(wanted));
      }
    });
  }
  callers.clear();
  EXPECT_THAT(metrics.Text(), HasSubstr("warpfold_kernel_cache_entries 2\n"));
}

TEST_F(EngineTest, ShorterCallsPassLongOnesAndAStopEndsThoseWhetherRunningOrQueued) {
  const std::stop_source running_stop;
  const std::stop_source queued_stop;
  // Each cuts its work into tasks in another way: by depth, by outputs, and both.
  const std::array<Layout, 3> layouts = {Layout{{int64_t{1} << 38}, {0}},
                                         Layout{{1 << 16, 1 << 22}, {0, 0}},
                                         Layout{{3, int64_t{1} << 36}, {1, 0}}};
  const ReduceSpec spec = {Costly(1).reductions, {{-1}}};
  std::vector<std::future<absl::Status>> running(6);  // Of the 8 streams.
  for (size_t k = 0; k < running.size(); ++k) {
    running[k] = Start(Six(layouts[k % 3]), spec, running_stop.get_token());
  }
  AwaitMetric("streams_in_use{device=\"cpu\"} 6");
  std::future<absl::Status> queued = Start(Six(layouts[0]), spec, queued_stop.get_token());
  AwaitMetric("stream_waiters{device=\"cpu\"} 1");

  EXPECT_OK(engine.Reduce({Six()}, kSum));
  EXPECT_OK(engine.Reduce({Repeated(1 << 22)}, kSum));  // Large enough to want the threads.
  queued_stop.request_stop();
  EXPECT_TRUE(Fails(queued.get(), absl::StatusCode::kCancelled, "before it had a stream"));
  running_stop.request_stop();
  for (std::future<absl::Status>& status : running) {
    EXPECT_TRUE(Fails(status.get(), absl::StatusCode::kCancelled, "while it ran"));
  }
}

TEST_F(EngineTest, ATaskTooLongForOneStateStillTakesEachElementOnce) {
  constexpr int64_t kLength = (int64_t{1} << 32) + 5;
  const ReduceSpec spec = {{{.op = "sum", .out_dtype = DType::kI64}}};
  ASSERT_OK_AND_ASSIGN(const Reply reply, engine.Reduce({Six({{kLength}, {0}, 2})}, spec));
  EXPECT_EQ(ReadElement(DType::kI64, reply.results[0].tensor.view().bytes.data()),
            Scalar(3 * kLength));
}

TEST_F(EngineTest, LimitsAreCheckedBeforeAnyWork) {
  EXPECT_TRUE(Fails(engine.Reduce({Six({{(int64_t{1} << 40) + 1}, {0}})}, kSum), kExhausted,
                    "--max-elements"));
  const TensorView empty = {DType::kF32, {{int64_t{1} << 57, 0}}};
  EXPECT_TRUE(
      Fails(engine.Reduce({empty}, {kSum.reductions, {{1}}}), kExhausted, "--max-message-bytes"));
  const ReduceSpec split = {kSum.reductions, {{1}}, false, {}, {Strategy::kSplit, 0, 65535}};
  EXPECT_TRUE(
      Fails(engine.Reduce({Six({{100000, 2}, {0, 1}})}, split), kExhausted, "split_blocks"));
  EXPECT_THAT(metrics.Text(), HasSubstr("warpfold_kernel_cache_misses_total 0\n"));
}

TEST_F(EngineTest, EndlessWorkIsRefusedFromItsEstimate) {
  const auto refused = [](const auto& outcome) {
    return Fails(outcome, kExhausted, "s; the limit is 600 s (--max-compute-seconds)");
  };
  EXPECT_TRUE(refused(engine.Reduce({Repeated(int64_t{1} << 40)}, Costly(8))));
  EXPECT_TRUE(refused(engine.Reduce({Repeated(int64_t{1} << 35)}, Costly(200))));

  // Each of these steps would be admitted alone.
  const Layout endless = {{int64_t{1} << 40}, {0}};
  for (const Operand& x :
       std::vector<Operand>{Six(endless), ResidentView{"t", endless}, StepResult{0, 0, endless}}) {
    std::vector<absl::StatusOr<ReduceRequest>> steps(kMaxBatchSteps, ReduceRequest{{x}, kSum});
    steps[0] = ReduceRequest{{Six()}, kSum, {{Destination::kStore, {"t"}}}};
    EXPECT_TRUE(refused(engine.Batch(steps)));
  }

  Sender sender;
  const ReduceRequest stream = {{Streamed{DType::kF32, {1 << 20, 1}}, Repeated(1 << 20)},
                                {{{.op = "sum", .map = "y + " + Costly(8).reductions[0].map}}}};
  EXPECT_TRUE(refused(engine.ReduceStream(stream, sender)));
  EXPECT_FALSE(sender.accepted);
  EXPECT_THAT(metrics.Text(), HasSubstr("warpfold_kernel_cache_misses_total 0\n"));
}

// On any machine the work of these tests takes many times its estimate, which is under the limit.
class ShortOfTimeTest : public EngineTest {
 protected:
  ShortOfTimeTest() : EngineTest({.max_compute_seconds = 0.25}) {}

  const ReduceRequest slow = {{Repeated(1 << 29)}, {{{.op = "sum", .map = "sin(1e30 * x * i)"}}}};
};

TEST_F(ShortOfTimeTest, WorkThatOverrunsIsStoppedAndTheNextCallStartsAfresh) {
  EXPECT_TRUE(Fails(engine.Reduce(slow), kExhausted,
                    "has computed for 0.25 s, which is the limit (--max-compute-seconds)"));
  EXPECT_OK(engine.Reduce({Six()}, kSum));
}

TEST_F(ShortOfTimeTest, TheStepsOfABatchShareTheLimit) {
  const ReduceRequest quick = {{Six()}, kSum};
  const std::vector<absl::StatusOr<ReduceRequest>> steps = {quick, slow, quick};
  ASSERT_OK_AND_ASSIGN(const auto replies, engine.Batch(steps));
  EXPECT_OK(replies[0]);
  EXPECT_TRUE(Fails(replies[1], kExhausted, "has computed for"));
  EXPECT_TRUE(Fails(replies[2], kExhausted, "has computed for"));
}

class OneCompileTest : public EngineTest {
 protected:
  OneCompileTest() : EngineTest({.max_compiles = 1}) {}
};

TEST_F(OneCompileTest, KernelsAndListingsShareTheLimitAndCachedKernelsStillRun) {
  ASSERT_OK(engine.Reduce({Six()}, kSum));
  std::latch release(1);
  before_compiling = [&](const Task&) {
    release.wait();
    return absl::OkStatus();
  };
  std::future<absl::Status> first = Start(Six(), {{{.op = "min"}}});
  AwaitMetric("compiles_in_flight 1");
  EXPECT_TRUE(Fails(engine.Reduce({Six()}, {{{.op = "max"}}}), kExhausted, "--max-compiles"));
  ExplainSpec listing = {{{DType::kF32, {{6}}}}, kSum};
  listing.listing = Listing::kSource;
  EXPECT_TRUE(Fails(engine.Explain(listing), kExhausted, "--max-compiles"));
  EXPECT_OK(engine.Reduce({Six()}, kSum));
  release.count_down();
  EXPECT_OK(first.get());
  EXPECT_OK(engine.Explain(listing));
}

// Messages leave it the least share there is: 2 MiB for buffers, and 1 MiB for records.
class ShortOfMemoryTest : public EngineTest {
 protected:
  ShortOfMemoryTest()
      : EngineTest({.message_memory = int64_t{1} << 58,
                    .block_bytes = 4096,
                    .allow_shared_memory = true}) {}
};

TEST_F(ShortOfMemoryTest, TinyTensorsAreBoundedByTheirRecords) {
  Sender none;
  const auto put = [&](int k) {
    return engine.Put(Six(), {Destination::kStore, {absl::StrCat(k)}}, none);
  };
  for (int k = 0; k < 512; ++k) ASSERT_OK(put(k));
  EXPECT_TRUE(Fails(put(512), kExhausted, "the records of tensors and regions may hold 1048576"));
  EXPECT_OK(engine.Reduce({Six()}, kSum));
  ASSERT_OK(engine.Drop({"0"}));
  EXPECT_OK(put(512));
}

TEST_F(ShortOfMemoryTest, AnInputThatRunsAheadOfTheOtherIsBounded) {
  const std::vector<std::byte> zeros(64 << 10);
  const Streamed input = {DType::kU8, {4 << 20}};
  const auto dot = [&](int lead) {
    Sender sender;
    for (int k = 0; k < 128; ++k) sender.chunks.push_back({k / lead % 2, zeros});
    return engine.ReduceStream({{input, input}, {{{.op = "dot"}}}}, sender).status();
  };
  EXPECT_TRUE(Fails(dot(64), kExhausted, "the buffers of streams"));
  EXPECT_OK(dot(4));
}

TEST_F(ShortOfMemoryTest, TheResultsThatABatchKeepsAreBoundedHoweverSmall) {
  const ReduceSpec many = {std::vector<Reduction>(32, {.op = "sum"})};
  const auto chain = [&](int distance) {
    std::vector<absl::StatusOr<ReduceRequest>> steps(distance, ReduceRequest{{Six()}, many});
    for (int k = 0; k < 100; ++k) steps.emplace_back(ReduceRequest{{StepResult{k}}, many});
    return engine.Batch(steps).status();
  };
  EXPECT_TRUE(Fails(chain(100), kExhausted, "the buffers of streams, batches"));
  EXPECT_OK(chain(1));
}

TEST_F(ShortOfMemoryTest, ARegionPaysForItsPageTablesAndForTheHolesThatAreRead) {
  const std::string name = absl::StrCat("warpfold-test-", getpid());
  const int file = shm_open(("/" + name).c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  const absl::Cleanup remove = [&] {
    shm_unlink(("/" + name).c_str());
    close(file);
  };
  ASSERT_EQ(ftruncate(file, int64_t{1} << 40), 0);
  EXPECT_TRUE(Fails(engine.RegisterRegion(name), kExhausted, "the records of tensors and regions"));

  constexpr int64_t kWritten = 2 << 20;
  ASSERT_EQ(ftruncate(file, 4 * kWritten), 0);
  ASSERT_OK(engine.RegisterRegion(name));
  ASSERT_EQ(write(file, std::string(kWritten, '\1').data(), kWritten), kWritten);
  const auto sum = [&](int64_t bytes) {
    return engine.Reduce({{SharedView{name, DType::kU8, {{bytes}}}}, kSum});
  };
  EXPECT_TRUE(Fails(sum(4 * kWritten), kExhausted, "what nobody has written"));
  for (int round = 0; round < 20; ++round) EXPECT_OK(sum(kWritten + (256 << 10)));
}

TEST_F(EngineTest, ABatchsEstimateCountsStepsWhoseKeysComeFromAnEarlierOne) {
  std::vector<absl::StatusOr<ReduceRequest>> steps(
      kMaxBatchSteps,
      ReduceRequest{
          .inputs = {Repeated(int64_t{1} << 40)}, .spec = kSum, .segments = StepResult{0}});
  steps[0] = ReduceRequest{{Six()}, kSum};
  EXPECT_TRUE(Fails(engine.Batch(steps), kExhausted, "--max-compute-seconds"));
}

TEST_F(EngineTest, ARequestThatTheFastPathPassesOnRunsFromItsPlan) {
  const ReduceRequest large = {{Repeated(100000)}, kSum};
  std::shared_ptr<PlannedRequest> planned;
  EXPECT_FALSE(engine.ReduceIfBrief(large, &planned));
  ASSERT_NE(planned, nullptr);
  ASSERT_OK_AND_ASSIGN(const Reply reply, engine.Reduce(*planned, {}, {}));
  EXPECT_EQ(ReadElement(DType::kF32, reply.results[0].tensor.view().bytes.data()), Scalar(1e5));
  EXPECT_FALSE(reply.execution.kernel_cached);
  EXPECT_THAT(metrics.Text(), HasSubstr("warpfold_reduced_bytes_total 400000\n"));
}

TEST_F(EngineTest, AStaleRunningVersionIsRefusedBeforeAnyChunk) {
  Sender sender;
  const ReduceRequest request = {.spec = kSum,
                                 .states = {Streamed{DType::kU8, {100}}},
                                 .running = RunningState{.name = "r", .if_version = 1}};
  EXPECT_TRUE(Fails(engine.ReduceStream(request, sender), absl::StatusCode::kFailedPrecondition,
                    "if_version"));
  EXPECT_FALSE(sender.accepted);
}

TEST_F(EngineTest, ExplainDescribesAndCanCompileTheKernelThatRuns) {
  ExplainSpec spec = {{{DType::kF32, {{2, 3}}}, {DType::kF32, {{3}}}}, {{{.op = "dot"}}, {{1}}}};
  spec.listing = Listing::kSource;
  spec.compile = true;
  ASSERT_OK_AND_ASSIGN(const Explanation explanation, engine.Explain(spec));
  EXPECT_EQ(explanation.equation, "ij,j->i");
  EXPECT_EQ(explanation.results.at(0).type.layout.shape, Shape{2});
  EXPECT_EQ(explanation.loops.at(0).input_strides, Shape({3, 0}));
  EXPECT_THAT(explanation.listing, HasSubstr("define void @accumulate"));

  ASSERT_OK_AND_ASSIGN(const Reply reply, engine.Reduce({Six(), Six({{3}, {1}})}, spec.reduce));
  EXPECT_TRUE(reply.execution.kernel_cached);
  EXPECT_EQ(reply.execution.kernel, explanation.kernel);
  EXPECT_EQ(reply.execution.strategy, explanation.strategy);

  spec.listing = Listing::kPtx;
  EXPECT_TRUE(IsInvalid(engine.Explain(spec), "the CPU has no PTX"));
  spec.arch = "sm_90";
  EXPECT_TRUE(IsInvalid(engine.Explain(spec), "no such device"));
}

}  // namespace
}  // namespace warpfold
