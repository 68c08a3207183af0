// How shared memory reaches a simulated GPU: what is staged, what is registered, and what overlaps.

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <map>
#include <numeric>
#include <optional>
#include <thread>
#include <vector>

#include "client/cpp/view.h"
#include "server/cuda/cuda_device.h"
#include "server/engine/engine.h"
#include "server/engine/regions/registered_pages.h"
#include "tests/cuda_sim/meters.h"
#include "tests/cuda_sim/uploads.h"
#include "tests/support/shared_object.h"
#include "tests/support/status.h"

namespace warpfold {
namespace {

using absl::StatusCode;
using test::Fails;
using test::SharedObject;
using testing::ElementsAre;

constexpr int64_t kKiB = int64_t{1} << 10;
constexpr int64_t kMiB = int64_t{1} << 20;
constexpr int64_t kBytes = 256 * kKiB;
constexpr int64_t kFloats = kBytes / 4;

struct NoChunks : ChunkSource {
  absl::Status Accept(std::span<const int> /*send_first*/) override { return Invalid("no stream"); }
  absl::StatusOr<std::optional<Chunk>> Next() override { return Invalid("no stream"); }
};

sim::Uploads TakeUploads() {
  sim::Uploads uploads;
  EXPECT_EQ(sim::WfSimTakeUploads(&uploads), CUDA_SUCCESS);
  return uploads;
}

sim::Activity TakeActivity() {
  sim::Activity activity;
  EXPECT_EQ(sim::WfSimTakeActivity(&activity), CUDA_SUCCESS);
  return activity;
}

SharedView FloatsOf(const SharedObject& object) {
  return {object.name(), DType::kF32, {{std::ssize(object.As<float>())}}};
}

void Fill(const SharedObject& object, float value) { std::ranges::fill(object.As<float>(), value); }

class TransfersTest : public testing::Test {
 protected:
  using Settings = std::map<const char*, const char*>;

  TransfersTest() { Fill(object, 1); }

  // The simulator reads its settings again once the last engine's contexts are gone.
  void Open(EngineOptions options = {}, const Settings& settings = {}) {
    engine.reset();
    options.allow_shared_memory = true;
    for (const auto& [name, value] : settings) setenv(name, value, 1);
    engine.emplace(OpenCudaDevices({.streams = 2}).value(), metrics, options);
    for (const auto& [name, value] : settings) unsetenv(name);
    ASSERT_OK(engine->RegisterRegion(object.name()));
  }

  // Also notes what the call asked of the driver.
  absl::StatusOr<double> Sum(const SharedView& view, const std::stop_token& stop = {}) {
    TakeUploads();
    TakeActivity();
    const absl::StatusOr<Reply> reply = engine->Reduce({{view}, {{{.op = "sum"}}}}, stop);
    uploads = TakeUploads();
    activity = TakeActivity();
    WF_RETURN_IF_ERROR(reply.status());
    return ToVector<float>(reply->results[0].tensor).value()[0];
  }
  double Sum() { return Sum(FloatsOf(object)).value(); }

  void ReadUntilRegistered() {
    Sum();
    Sum();
    ASSERT_EQ(uploads.direct_bytes, kBytes);
  }

  void ExpectAlwaysStaged() {
    for (int call = 0; call < 4; ++call) {
      EXPECT_EQ(Sum(), kFloats);
      EXPECT_EQ(uploads.staged_bytes, kBytes);
      EXPECT_EQ(uploads.registered_bytes, 0);
    }
  }

  const SharedObject object{kBytes};
  Metrics metrics;
  std::optional<Engine> engine;
  sim::Uploads uploads;
  sim::Activity activity;
};

TEST_F(TransfersTest, ARegionIsStagedOnceAndFromThenOnCopiedInPlace) {
  Fill(object, 1);
  Open({}, {});
  EXPECT_EQ(Sum(), kFloats);
  EXPECT_EQ(uploads.staged_bytes, kBytes);
  EXPECT_EQ(uploads.registrations, 0);
  for (const int value : {2, 3, 4}) {
    Fill(object, static_cast<float>(value));
    EXPECT_EQ(Sum(), value * kFloats);
    EXPECT_EQ(uploads.staged_bytes, 0);
    EXPECT_EQ(uploads.direct_bytes, kBytes);
    EXPECT_EQ(uploads.registrations, value == 2 ? 1 : 0);
    EXPECT_EQ(activity.waits, 1);
  }
  ASSERT_OK(engine->UnregisterRegion(object.name()));
  EXPECT_OK(engine->Reduce({View(std::vector<float>(5000))}, {{{.op = "sum"}}}));
  engine.reset();
  EXPECT_EQ(TakeUploads().registered_bytes, 0);
}

TEST_F(TransfersTest, WhatCannotOrMustNotBePinnedIsStaged) {
  for (const Settings& settings : {Settings{{"WARPFOLD_SIM_REGISTERS", "0"}},
                                   Settings{{"WARPFOLD_SIM_REGISTERS_READ_ONLY", "0"}},
                                   Settings{{"WARPFOLD_SIM_HOST_PAGE_TABLES", "1"}},
                                   Settings{{"WARPFOLD_SIM_FAIL", "cuMemHostRegister:2"}}}) {
    SCOPED_TRACE(settings.begin()->first);
    Open({}, settings);
    ExpectAlwaysStaged();
  }
  Open({.registered_bytes = kBytes - 1});
  ExpectAlwaysStaged();
}

TEST_F(TransfersTest, RegionsShareOneBudgetAndGiveItBack) {
  Open({.registered_bytes = kBytes});
  const SharedObject other(kBytes);
  Fill(other, 2);
  ASSERT_OK(engine->RegisterRegion(other.name()));
  ReadUntilRegistered();
  for (int call = 0; call < 2; ++call) EXPECT_EQ(Sum(FloatsOf(other)).value(), 2 * kFloats);
  EXPECT_EQ(uploads.staged_bytes, kBytes);

  ASSERT_OK(engine->UnregisterRegion(object.name()));
  for (int call = 0; call < 2; ++call) EXPECT_EQ(Sum(FloatsOf(other)).value(), 2 * kFloats);
  EXPECT_EQ(uploads.direct_bytes, kBytes);
  EXPECT_EQ(uploads.registered_bytes, kBytes);
}

TEST_F(TransfersTest, PagesThatNobodyHasWrittenAreNotPinned) {
  Open();
  const SharedObject half_written(2 * kBytes);
  std::ranges::fill(half_written.As<float>().first(kFloats), 1);
  ASSERT_OK(engine->RegisterRegion(half_written.name()));
  for (int call = 0; call < 5; ++call) {
    EXPECT_EQ(Sum({half_written.name(), DType::kF32, {{kFloats}}}).value(), kFloats);
    EXPECT_EQ(uploads.registered_bytes, 0);
  }
}

TEST_F(TransfersTest, NewPagesInPlaceOfPinnedOnesAreSeen) {
  Open();
  object.Unlink();
  const std::vector<std::function<int()>> ways_to_drop_pages = {
      [&] { return ftruncate(object.file(), 0) + ftruncate(object.file(), kBytes); },
      [&] {
        return fallocate(object.file(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, kBytes);
      },
      [&] { return madvise(object.As<float>().data(), kBytes, MADV_REMOVE); }};
  for (int value = 2; const auto& drop_pages : ways_to_drop_pages) {
    ReadUntilRegistered();
    ASSERT_EQ(drop_pages(), 0);
    Fill(object, static_cast<float>(value));
    EXPECT_EQ(Sum(), value++ * kFloats);
    EXPECT_EQ(uploads.registered_bytes, 0);
  }
}

TEST_F(TransfersTest, ARegionThatShrinksFailsItsCallsAndIsUnpinnedUnasked) {
  Open();
  ReadUntilRegistered();
  ASSERT_EQ(ftruncate(object.file(), kBytes / 2), 0);
  EXPECT_TRUE(Fails(Sum(FloatsOf(object)), StatusCode::kFailedPrecondition, "has shrunk"));
  while (TakeUploads().registered_bytes > 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  EXPECT_EQ(Sum({object.name(), DType::kF32, {{kFloats / 2}}}).value(), kFloats / 2);
}

// The reply's room is reserved after the operands are resolved, and before they are copied.
TEST_F(TransfersTest, ShrinkingOrUnregisteringARegionUnderACallHarmsNoOther) {
  Open();
  const ReduceRequest sum = {{FloatsOf(object)}, {{{.op = "sum"}}}};
  ReadUntilRegistered();
  ASSERT_OK_AND_ASSIGN(const Reply reply, engine->Reduce(sum, {}, [&](int64_t) {
    return engine->UnregisterRegion(object.name());
  }));
  EXPECT_THAT(ToVector<float>(reply.results[0].tensor).value(), ElementsAre(kFloats));

  ASSERT_OK(engine->RegisterRegion(object.name()));
  ReadUntilRegistered();
  const auto shrink = [&](int64_t) {
    return absl::ErrnoToStatus(ftruncate(object.file(), kBytes / 2) == 0 ? 0 : errno, "shrinking");
  };
  EXPECT_TRUE(
      Fails(engine->Reduce(sum, {}, shrink), StatusCode::kFailedPrecondition, "has shrunk"));
  EXPECT_EQ(Sum({object.name(), DType::kF32, {{kFloats / 2}}}).value(), kFloats / 2);
}

TEST_F(TransfersTest, AnIdlePieceIsUnpinnedOnceItsLastCopyLetsGo) {
  const std::unique_ptr<Device> device = std::move(OpenCudaDevices({.streams = 1}).value().front());
  Budget budget(kMiB, {"the host", "regions", "this test"});
  RegisteredPages::Pool pool = {budget, budget};
  RegisteredPages pages(object.file(), object.As<std::byte>(), pool);
  const Memory all = Memory::OnHost(object.As<std::byte>().data(), kBytes);
  const auto before = RegisteredPages::Clock::now();
  EXPECT_FALSE(pages.ForUpload(*device, all).registered);
  EXPECT_TRUE(pages.ForUpload(*device, all).registered);
  pages.ReleaseUnreadSince(before);
  Memory in_flight = pages.ForUpload(*device, all);
  EXPECT_TRUE(in_flight.registered);

  pages.ReleaseUnreadSince(RegisteredPages::Clock::time_point::max());
  EXPECT_EQ(TakeUploads().registered_bytes, kBytes);
  in_flight = {};
  EXPECT_EQ(TakeUploads().registered_bytes, 0);
  EXPECT_EQ(budget.used(), 0);
}

TEST_F(TransfersTest, AnUploadIsCutAtThePiecesAndAnyGpuUsesThem) {
  constexpr int64_t kSkipped = 12;
  constexpr int64_t kAll = RegisteredPages::kPieceBytes + kMiB;
  Open({}, {{"WARPFOLD_SIM_DEVICES", "2"}});
  const SharedObject large(kAll);
  const std::span<int32_t> numbers = large.As<int32_t>();
  std::iota(numbers.begin(), numbers.end(), 0);
  ASSERT_OK(engine->RegisterRegion(large.name()));
  const auto put = [&](int64_t byte_offset, const char* device) {
    NoChunks none;
    TakeUploads();
    EXPECT_OK(engine->Put(
        SharedView{large.name(), DType::kI32, {{(kAll - byte_offset) / 4}}, byte_offset},
        {.kind = Destination::kStore, .target = {device + 5}, .device = device}, none));
    uploads = TakeUploads();
  };
  put(0, "cuda:0");
  put(0, "cuda:0");
  EXPECT_EQ(uploads.registrations, 2);
  put(kSkipped, "cuda:1");
  EXPECT_EQ(uploads.direct_bytes, kAll - kSkipped);
  EXPECT_EQ(uploads.registrations, 0);

  const int32_t edge = (RegisteredPages::kPieceBytes - kSkipped) / 4;
  ASSERT_OK_AND_ASSIGN(const Download stored, engine->Get({"1", Layout{{2}, {1}, edge - 1}}));
  std::array<int32_t, 2> either_side = {};
  ASSERT_OK(stored.elements.read(0, std::as_writable_bytes(std::span(either_side))));
  EXPECT_THAT(either_side, ElementsAre(edge + 2, edge + 3));
}

// A block has an eighth of the working budget.
TEST_F(TransfersTest, AnInputOverTheBudgetGoesInBlocksWhoseUploadsOverlapKernels) {
  constexpr int64_t kBlocks = 12;
  Open({.working_bytes = 8 * kBytes});
  const SharedObject large(kBlocks * kBytes);
  for (int64_t k = 0; k < kBlocks; ++k) {
    std::ranges::fill(large.As<float>().subspan(k * kFloats, kFloats), static_cast<float>(k));
  }
  ASSERT_OK(engine->RegisterRegion(large.name()));
  constexpr int64_t kSum = kFloats * kBlocks * (kBlocks - 1) / 2;
  EXPECT_EQ(Sum(FloatsOf(large)).value(), kSum);
  EXPECT_EQ(uploads.staged_bytes, kBlocks * kBytes);
  EXPECT_EQ(uploads.overlapped_bytes, (kBlocks - 1) * kBytes);

  EXPECT_EQ(Sum(FloatsOf(large)).value(), kSum);
  EXPECT_EQ(uploads.staged_bytes, 0);
  EXPECT_EQ(uploads.direct_bytes, kBlocks * kBytes);
  EXPECT_EQ(uploads.overlapped_bytes, (kBlocks - 1) * kBytes);
  EXPECT_EQ(activity.waits, kBlocks + 1);
  EXPECT_EQ(activity.spins, 0);
}

TEST_F(TransfersTest, BlocksLargerThanBothPinnedBuffersAreStagedBesideKernels) {
  constexpr int64_t kBlock = 5 * kMiB;
  Open({.working_bytes = 8 * kBlock, .registered_bytes = 1});
  const SharedObject large(4 * kBlock + kMiB);
  const std::span<float> floats = large.As<float>();
  for (int64_t k = 0; k * kFloats < std::ssize(floats); ++k)
    floats[k * kFloats] = static_cast<float>(k);
  ASSERT_OK(engine->RegisterRegion(large.name()));
  const int64_t count = std::ssize(floats) / kFloats;
  EXPECT_EQ(Sum({large.name(), DType::kF32, {{count}, {kFloats}}}).value(),
            count * (count - 1) / 2);
  EXPECT_GT(uploads.overlapped_bytes, 2 * kBlock);
}

TEST_F(TransfersTest, AFailureOrAStopInTheBlocksLeavesNothingInFlight) {
  Open({.working_bytes = kBytes / 2});
  EXPECT_EQ(Sum(), kFloats);
  for (const char* failure : {"cuMemcpyHtoDAsync:2:5", "cuLaunchKernel:2:5"}) {
    ASSERT_EQ(sim::WfSimInject(failure), CUDA_SUCCESS);
    EXPECT_TRUE(Fails(Sum(FloatsOf(object)), StatusCode::kResourceExhausted, "OUT_OF_MEMORY"));
    EXPECT_EQ(Sum(), kFloats);
  }
  std::stop_source ended;
  ended.request_stop();
  EXPECT_EQ(Sum(FloatsOf(object), ended.get_token()).status().code(), StatusCode::kCancelled);
  EXPECT_NE(metrics.Text().find("warpfold_working_bytes{device=\"cuda:0\"} 0\n"),
            std::string::npos);
}

TEST_F(TransfersTest, AViewWhoseAxesAreOutOfOrderMustFitWhole) {
  Open({.working_bytes = kBytes / 2});
  EXPECT_TRUE(Fails(Sum({object.name(), DType::kF32, {{256, 256}, {1, 256}}}),
                    StatusCode::kResourceExhausted, "--working-bytes"));
  EXPECT_EQ(uploads.staged_bytes, 0);
}

}  // namespace
}  // namespace warpfold
