#include "server/engine/engine.h"

#include <future>
#include <latch>
#include <thread>

#include "server/cpu/cpu_device.h"
#include "tests/support/status.h"

namespace warpfold {
namespace {

using test::Fails;
using test::IsInvalid;
using testing::HasSubstr;

constexpr std::array<float, 6> kSix = {1, 2, 3, 4, 5, 6};
const ReduceSpec kSum = {{{.op = "sum"}}};

TensorView Six(const Layout& layout = {{2, 3}}) {
  return {DType::kF32, layout, std::as_bytes(std::span(kSix))};
}

// The CPU, with a hook before each compilation.
class HookedDevice : public Device {
 public:
  explicit HookedDevice(const std::function<absl::Status(const Task&)>& hook) : hook_(hook) {}

  const DeviceInfo& info() const override { return cpu_->info(); }
  const Compiler& compiler() const override { return cpu_->compiler(); }
  DeviceUsage usage() const override { return cpu_->usage(); }
  int64_t usable_bytes() const override { return cpu_->usable_bytes(); }
  bool reads_host_memory() const override { return true; }
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) override {
    return cpu_->Allocate(bytes);
  }
  absl::Status Upload(std::span<const std::byte> host, Address to) override {
    return cpu_->Upload(host, to);
  }
  absl::Status Download(Address from, std::span<std::byte> host) override {
    return cpu_->Download(from, host);
  }
  absl::Status Copy(Address from, Address to, int64_t bytes) override {
    return cpu_->Copy(from, to, bytes);
  }
  absl::StatusOr<StageTimes> Run(const Kernel& kernel, const Task& task,
                                 std::span<const Address> inputs, std::span<const Address> outputs,
                                 std::stop_token stop) override {
    return cpu_->Run(kernel, task, inputs, outputs, stop);
  }
  absl::StatusOr<std::shared_ptr<const Kernel>> Load(const Task& task) override {
    if (hook_) WF_RETURN_IF_ERROR(hook_(task));
    return cpu_->Load(task);
  }

 private:
  const std::function<absl::Status(const Task&)>& hook_;
  std::unique_ptr<Device> cpu_ = OpenCpuDevice(0).value();
};

class EngineTest : public testing::Test {
 protected:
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
  Engine engine{Devices(), metrics, {.kernel_cache_entries = 2}};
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

TEST_F(EngineTest, AStopEndsWorkThatIsRunningAndSmallCallsPassIt) {
  std::stop_source stop;
  std::future<absl::Status> endless =
      Start(Six({{int64_t{1} << 40}, {0}}), {{{.op = "var"}}}, stop.get_token());
  while (metrics.Text().find("warpfold_streams_in_use{device=\"cpu\"} 1") == std::string::npos) {
    std::this_thread::yield();
  }
  EXPECT_OK(engine.Reduce({Six()}, kSum));
  stop.request_stop();
  EXPECT_TRUE(Fails(endless.get(), absl::StatusCode::kCancelled, "while it ran"));
}

TEST_F(EngineTest, ATaskTooLongForOneStateStillTakesEachElementOnce) {
  constexpr int64_t kLength = (int64_t{1} << 32) + 5;
  const ReduceSpec spec = {{{.op = "sum", .out_dtype = DType::kI64}}};
  ASSERT_OK_AND_ASSIGN(const Reply reply, engine.Reduce({Six({{kLength}, {0}, 2})}, spec));
  EXPECT_EQ(ReadElement(DType::kI64, reply.results[0].tensor.view().bytes.data()),
            Scalar(3 * kLength));
}

TEST_F(EngineTest, LimitsAreCheckedBeforeAnyWork) {
  constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;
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
