#include "server/device/kernel_cache.h"

#include <atomic>
#include <future>
#include <latch>

#include "tests/support/status.h"

namespace warpfold {
namespace {

using testing::HasSubstr;

class KernelCacheTest : public testing::Test {
 protected:
  struct Answer {
    KernelCache::Outcome kernel;
    bool cached;
  };

  void TearDown() override { compilers.Close(); }

  std::future<Answer> Start(const std::string& key, const std::function<absl::Status()>& work) {
    const auto promise = std::make_shared<std::promise<Answer>>();
    const auto compile = [this, work]() -> KernelCache::Outcome {
      ++compilations;
      WF_RETURN_IF_ERROR(work());
      return std::make_shared<Kernel>();
    };
    std::future<Answer> answer = promise->get_future();
    cache.Get(key, compile, [promise](const KernelCache::Outcome& kernel, bool cached) {
      promise->set_value({kernel, cached});
    });
    return answer;
  }

  Answer Get(const std::string& key) { return Start(key, absl::OkStatus).get(); }

  std::atomic<int> compilations = 0;
  Metrics metrics;
  WorkerPool compilers{2};
  KernelCache cache{2, compilers, metrics};
};

TEST_F(KernelCacheTest, EvictsTheLeastRecentlyUsed) {
  std::string hits;
  for (const char* key : {"a", "b", "a", "c", "a", "b"}) hits += Get(key).cached ? '+' : '-';
  EXPECT_EQ(hits, "--+-+-");
  for (const char* line :
       {"hits_total 2\n", "misses_total 4\n", "evictions_total 2\n", "entries 2\n"}) {
    EXPECT_THAT(metrics.Text(), HasSubstr(absl::StrCat("warpfold_kernel_cache_", line)));
  }
}

TEST_F(KernelCacheTest, AnEvictedKernelLivesWhileItIsHeldAndNoLonger) {
  Answer running = Get("a");
  const std::weak_ptr<const Kernel> watch = *running.kernel;
  Get("b");
  Get("c");
  compilers.Close();
  EXPECT_FALSE(watch.expired());
  running.kernel = absl::CancelledError();
  EXPECT_TRUE(watch.expired());
}

TEST_F(KernelCacheTest, MissesOnOneKeyCompileOnceAndHoldUpNoOtherKey) {
  std::latch release(1);
  const auto slow = [&] {
    release.wait();
    return absl::OkStatus();
  };
  std::vector<std::future<Answer>> waiting(8);
  for (std::future<Answer>& answer : waiting) answer = Start("slow", slow);
  EXPECT_FALSE(Get("quick").cached);
  EXPECT_TRUE(Get("quick").cached);
  release.count_down();
  const KernelCache::Outcome first = waiting.back().get().kernel;
  waiting.pop_back();
  for (std::future<Answer>& answer : waiting) EXPECT_EQ(answer.get().kernel, first);
  EXPECT_EQ(compilations, 2);
}

TEST_F(KernelCacheTest, AFailureIsReportedAndNotKept) {
  const Answer failed = Start("a", [] { return absl::InternalError("no luck"); }).get();
  EXPECT_TRUE(test::Fails(failed.kernel, absl::StatusCode::kInternal, "no luck"));
  EXPECT_OK(Get("a").kernel);
}

}  // namespace
}  // namespace warpfold
