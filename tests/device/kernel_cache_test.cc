#include "server/device/kernel_cache.h"

#include <array>
#include <atomic>
#include <future>
#include <latch>
#include <thread>

#include "tests/support/status.h"

namespace warpfold {
namespace {

using testing::HasSubstr;

class KernelCacheTest : public testing::Test {
 protected:
  using Answer = absl::StatusOr<KernelCache::Found>;

  void TearDown() override { compilers.Close(); }

  Answer Get(const std::string& key, const std::function<absl::Status()>& work = absl::OkStatus,
             const std::stop_token& stop = {}) {
    auto compile = [this, work]() -> absl::StatusOr<std::shared_ptr<const Kernel>> {
      ++compilations;
      WF_RETURN_IF_ERROR(work());
      return std::make_shared<Kernel>();
    };
    return cache.Get(key, [&] { return compile; }, stop);
  }

  // Its compilation lasts until `release` opens.
  std::future<Answer> StartSlow(const std::string& key, const std::stop_token& stop = {}) {
    const auto slow = [this] {
      release.wait();
      return absl::OkStatus();
    };
    return std::async(std::launch::async, [=, this] { return Get(key, slow, stop); });
  }

  // Keeps both compilers busy.
  std::array<std::future<Answer>, 2> Occupy() {
    std::array answers = {StartSlow("first"), StartSlow("second")};
    while (compilations < 2) std::this_thread::yield();
    return answers;
  }

  void AwaitInFlight(int count) {
    const std::string line = absl::StrCat("\nwarpfold_compiles_in_flight ", count, "\n");
    while (metrics.Text().find(line) == std::string::npos) std::this_thread::yield();
  }

  std::atomic<int> compilations = 0;
  std::latch release{1};
  Metrics metrics;
  CompileQueue compilers{/*threads=*/2, /*most_jobs=*/3, metrics};
  KernelCache cache{2, compilers, metrics, /*most_bytes=*/1 << 20};
};

TEST_F(KernelCacheTest, EvictsTheLeastRecentlyUsed) {
  std::string hits;
  for (const char* key : {"a", "b", "a", "c", "a", "b"}) hits += Get(key)->waited ? '-' : '+';
  EXPECT_EQ(hits, "--+-+-");
  for (const char* line :
       {"hits_total 2\n", "misses_total 4\n", "evictions_total 2\n", "entries 2\n"}) {
    EXPECT_THAT(metrics.Text(), HasSubstr(absl::StrCat("warpfold_kernel_cache_", line)));
  }
}

TEST_F(KernelCacheTest, HoldsFewerKernelsOfLargeFolds) {
  for (const char letter : {'a', 'b'}) EXPECT_OK(Get(std::string(100 << 10, letter)));
  EXPECT_THAT(metrics.Text(), HasSubstr("warpfold_kernel_cache_entries 1\n"));
  EXPECT_OK(Get("small"));
  EXPECT_THAT(metrics.Text(), HasSubstr("warpfold_kernel_cache_entries 2\n"));
}

TEST_F(KernelCacheTest, AnEvictedKernelLivesWhileItIsHeldAndNoLonger) {
  std::shared_ptr<const Kernel> running = Get("a")->kernel;
  const std::weak_ptr<const Kernel> watch = running;
  EXPECT_OK(Get("b"));
  EXPECT_OK(Get("c"));
  compilers.Close();
  EXPECT_FALSE(watch.expired());
  running = nullptr;
  EXPECT_TRUE(watch.expired());
}

TEST_F(KernelCacheTest, MissesOnOneKeyCompileOnceAndHoldUpNoOtherKey) {
  std::vector<std::future<Answer>> waiting(8);
  for (std::future<Answer>& answer : waiting) answer = StartSlow("slow");
  EXPECT_TRUE(Get("quick")->waited);
  EXPECT_FALSE(Get("quick")->waited);
  release.count_down();
  const std::shared_ptr<const Kernel> first = waiting.back().get()->kernel;
  waiting.pop_back();
  for (std::future<Answer>& answer : waiting) EXPECT_EQ(answer.get()->kernel, first);
  EXPECT_EQ(compilations, 2);
}

TEST_F(KernelCacheTest, AFailureIsReportedAndNotKept) {
  const Answer failed = Get("a", [] { return absl::InternalError("no luck"); });
  EXPECT_TRUE(test::Fails(failed, absl::StatusCode::kInternal, "no luck"));
  EXPECT_OK(Get("a"));
}

TEST_F(KernelCacheTest, AFullQueueRefusesOnlyNewKernels) {
  auto running = Occupy();
  std::future<Answer> queued = StartSlow("third");
  AwaitInFlight(3);
  EXPECT_TRUE(test::Fails(Get("fourth"), absl::StatusCode::kResourceExhausted, "--max-compiles"));
  std::future<Answer> joined = StartSlow("third");
  release.count_down();
  EXPECT_OK(queued.get());
  EXPECT_OK(joined.get());
  EXPECT_OK(Get("fourth"));
}

TEST_F(KernelCacheTest, AQueuedCompilationIsDroppedWithItsLastWaiter) {
  auto running = Occupy();
  const std::stop_source stop;
  std::future<Answer> queued = StartSlow("third", stop.get_token());
  AwaitInFlight(3);
  stop.request_stop();
  EXPECT_TRUE(test::Fails(queued.get(), absl::StatusCode::kCancelled, "before it ran"));
  EXPECT_THAT(metrics.Text(), HasSubstr("warpfold_compiles_in_flight 2\n"));
  release.count_down();
  AwaitInFlight(0);
  EXPECT_EQ(compilations, 2);
}

TEST_F(KernelCacheTest, AStoppedCallerGetsAHitAndStartsNothing) {
  const std::stop_source stop;
  stop.request_stop();
  ASSERT_OK(Get("a"));
  EXPECT_OK(Get("a", absl::OkStatus, stop.get_token()));
  EXPECT_TRUE(absl::IsCancelled(Get("b", absl::OkStatus, stop.get_token()).status()));
  EXPECT_EQ(compilations, 1);
}

}  // namespace
}  // namespace warpfold
