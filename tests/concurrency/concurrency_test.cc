// Many threads at once on each part that they share. The threads' choices are seeded, and every
// assertion holds for every interleaving. ./dev sanitize thread runs this under TSan.

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <latch>
#include <map>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "client/cpp/view.h"
#include "server/engine/engine.h"
#include "server/rpc/admission/thread_pool.h"
#include "server/rpc/options.h"
#include "tests/concurrency/fake_device.h"
#include "tests/support/status.h"

#ifdef WARPFOLD_HAVE_CUDA
#include "server/cuda/runtime/stream.h"
#endif

namespace warpfold::test {
namespace {

using absl::StatusCode;
using testing::AnyOf;
using testing::Each;
using Random = std::mt19937;
using Numbers = std::vector<int64_t>;

constexpr int kThreads = 8;

void Stress(int rounds, const std::function<void(Random&)>& step) {
  std::latch start(kThreads);
  std::vector<std::jthread> threads(kThreads);
  for (int k = 0; k < kThreads; ++k) {
    threads[k] = std::jthread([&, k] {
      Random random(k);
      start.arrive_and_wait();
      for (int round = 0; round < rounds; ++round) step(random);
    });
  }
}

// Hands out stop tokens, and now and then stops a call that another thread is making.
class Saboteur {
 public:
  std::stop_token Token(Random& random) {
    const size_t now = std::min(next_.load(std::memory_order_relaxed), sources_.size() - 1);
    if (random() % 16 == 0) {
      next_.fetch_add(1, std::memory_order_relaxed);
      sources_[now].request_stop();
    }
    return random() % 2 == 0 ? sources_[now].get_token() : std::stop_token();
  }

 private:
  const std::vector<std::stop_source> sources_ = std::vector<std::stop_source>(1000);
  std::atomic<size_t> next_ = 0;
};

class NoChunks : public ChunkSource {
  absl::Status Accept(std::span<const int> /*send_first*/) override { return Invalid("no stream"); }
  absl::StatusOr<std::optional<Chunk>> Next() override { return Invalid("no stream"); }
};

Numbers Values(const Reply& reply, int result = 0) {
  return ToVector<int64_t>(reply.results[result].tensor).value();
}

class EngineStress : public testing::Test {
 protected:
  void Start(const EngineOptions& options, bool reads_host_memory = false) {
    std::vector<std::unique_ptr<Device>> devices;
    devices.push_back(MakeFakeDevice(device_, reads_host_memory));
    engine_.emplace(std::move(devices), metrics_, options);
  }

  void TearDown() override {
    for (const TensorInfo& tensor : engine_->List("", "", SIZE_MAX)) {
      EXPECT_THAT(engine_->Drop({tensor.name}).code(),
                  AnyOf(StatusCode::kOk, StatusCode::kNotFound));
    }
    engine_.reset();
    EXPECT_EQ(device_.bytes.value(), 0);
    EXPECT_EQ(device_.kernels.value(), 0);
  }

  absl::StatusOr<TensorInfo> Put(const Numbers& numbers, const Destination& destination,
                                 std::stop_token stop = {}) {
    return engine_->Put(View(numbers), destination, no_chunks_, std::move(stop));
  }

  // Element by element, so that writes can come in between.
  static Numbers ReadSlowly(const TensorReader& reader) {
    Numbers numbers(reader.bytes / sizeof(int64_t));
    for (int64_t k = 0; k < std::ssize(numbers); ++k) {
      EXPECT_OK(reader.read(k * 8, std::as_writable_bytes(std::span(&numbers[k], 1))));
      std::this_thread::yield();
    }
    return numbers;
  }

  DeviceState device_;
  Metrics metrics_;
  NoChunks no_chunks_;
  Saboteur saboteur_;
  std::optional<Engine> engine_;
};

TEST_F(EngineStress, EachCallGetsItsOwnKernelFromACacheThatIsTooSmall) {
  Start({.kernel_cache_entries = 3, .max_compiles = 4}, /*reads_host_memory=*/true);
  Gauge answered;
  Stress(200, [&](Random& random) {
    const Numbers x = {1, 2, static_cast<int64_t>(random() % 100)};
    const auto factor = static_cast<int64_t>(2 + random() % 9);
    const ReduceRequest request = {{View(x)},
                                   {{{.op = "sum", .map = absl::StrCat("x * ", factor)}}}};
    auto reply = engine_->ReduceIfBrief(request);
    if (!reply) reply = engine_->Reduce(request, saboteur_.Token(random));
    if (reply->ok()) {
      EXPECT_EQ(Values(**reply), Numbers{(3 + x[2]) * factor});
      answered.Add(1);
    } else {
      EXPECT_THAT(reply->status().code(),
                  AnyOf(StatusCode::kCancelled, StatusCode::kResourceExhausted));
    }
  });
  EXPECT_GT(answered.value(), 0);
}

TEST_F(EngineStress, ReadersSeeWholeWritesAndNoWriteIsLost) {
  Start({});
  const Numbers ones(6, 1);
  ASSERT_OK(Put(ones, {Destination::kStore, {"t"}}));
  Gauge added;
  Stress(150, [&](Random& random) {
    const std::stop_token stop = saboteur_.Token(random);
    absl::Status status;
    if (const auto choice = random() % 3; choice == 0) {
      status = Put(ones, {Destination::kAdd, {"t"}}, stop).status();
      added.Add(status.ok() ? 1 : 0);
    } else if (choice == 1) {
      const auto reply =
          engine_->Reduce({{ResidentView{"t"}}, {{{.op = "min"}, {.op = "max"}}}}, stop);
      status = reply.status();
      if (status.ok()) {
        EXPECT_EQ(Values(*reply, 0), Values(*reply, 1));
      }
    } else {
      const auto download = engine_->Get({"t"});
      status = download.status();
      if (status.ok()) {
        const Numbers seen = ReadSlowly(download->elements);
        EXPECT_THAT(seen, Each(seen.front()));
      }
    }
    EXPECT_THAT(status.code(), AnyOf(StatusCode::kOk, StatusCode::kCancelled)) << status;
  });
  EXPECT_THAT(ReadSlowly(engine_->Get({"t"}).value().elements), Each(1 + added.value()));
  EXPECT_LE(device_.running.peak(), kFakeStreams);
}

TEST_F(EngineStress, GuardedWritesAndRunningStatesCountEachCallOnce) {
  Start({});
  ASSERT_OK(Put({0}, {Destination::kStore, {"counter"}}));
  const Numbers one = {1};
  const ReduceRequest feed = {
      .inputs = {View(one)}, .spec = {{{.op = "sum"}}}, .running = RunningState{"total"}};
  Gauge wins;
  Stress(100, [&](Random&) {
    ASSERT_OK_AND_ASSIGN(const Download seen, engine_->Get({"counter"}));
    const auto written = Put({ReadSlowly(seen.elements)[0] + 1},
                             {Destination::kStore, {"counter"}, seen.info.version});
    if (!written.ok()) {
      EXPECT_TRUE(Fails(written, StatusCode::kFailedPrecondition, "if_version"));
      return;
    }
    wins.Add(1);
    EXPECT_OK(engine_->Reduce(feed));
  });
  EXPECT_EQ(ReadSlowly(engine_->Get({"counter"}).value().elements), Numbers{wins.value()});
  EXPECT_EQ(Values(engine_->Reduce(feed).value()), Numbers{wins.value() + 1});
}

TEST_F(EngineStress, BudgetsHoldWhileTensorsComeAndGo) {
  constexpr int64_t kResident = 4096;
  constexpr int64_t kWorking = 64;
  Start({.resident_bytes = kResident, .working_bytes = kWorking});
  Gauge refused;
  Stress(300, [&](Random& random) {
    // A tensor's name tells its length, and each element is that length.
    const auto length = static_cast<int64_t>(64 + 16 * (random() % 12));
    const std::string name = absl::StrCat(length);
    absl::Status status;
    if (const auto choice = random() % 8; choice < 3) {
      Destination destination = {Destination::kStore, {name}};
      if (choice == 0) destination.ttl_seconds = 0.001;
      status = Put(Numbers(length, length), destination).status();
    } else if (choice < 6) {
      const ResidentView corner = {name, Layout{{4, 1}, {1, 1}, length - 4}};
      const auto reply = engine_->Reduce({{corner}, {{{.op = "sum"}}, Numbers{1}}});
      status = reply.status();
      if (status.ok()) {
        EXPECT_EQ(Values(*reply), Numbers(4, length));
      }
    } else if (choice == 6) {
      status = engine_->Drop({name});
    } else {
      for (const TensorInfo& tensor : engine_->List("", "", 100)) {
        EXPECT_EQ(absl::StrCat(tensor.shape[0]), tensor.name);
      }
      EXPECT_LE(engine_->Devices()[0].resident_bytes, kResident);
      EXPECT_THAT(metrics_.Text(), testing::HasSubstr("warpfold_working_bytes"));
    }
    EXPECT_THAT(status.code(),
                AnyOf(StatusCode::kOk, StatusCode::kNotFound, StatusCode::kResourceExhausted));
    refused.Add(absl::IsResourceExhausted(status) ? 1 : 0);
  });
  EXPECT_GT(refused.value(), 0);
  EXPECT_LE(device_.bytes.peak(), kResident + kWorking);
}

TEST_F(EngineStress, EndlessWorkIsStoppedAndGivesItsStreamBack) {
  Start({.max_compute_seconds = 0.003});
  const Numbers one = {1};
  const ReduceRequest endless = {{View(one, {kEndless}, {0})}, {{{.op = "sum"}}}};
  Stress(40, [&](Random& random) {
    const absl::Status status = engine_->Reduce(endless, saboteur_.Token(random)).status();
    EXPECT_TRUE(absl::IsCancelled(status) ||
                Fails(status, StatusCode::kResourceExhausted, "--max-compute-seconds"))
        << status;
  });
  EXPECT_LE(device_.running.peak(), kFakeStreams);
  EXPECT_EQ(Values(engine_->Reduce({View(one)}, endless.spec).value()), one);
}

TEST_F(EngineStress, ARuinedDeviceEndsEveryCallAndIsReportedOnce) {
  Gauge reports;
  Start({.on_fatal = [&](const absl::Status&) { reports.Add(1); }});
  const Numbers x = {1, 2};
  Gauge answered;
  Stress(1, [&](Random&) {
    absl::StatusOr<Reply> reply;
    while ((reply = engine_->Reduce({View(x)}, {{{.op = "sum"}}})).ok()) {
      EXPECT_EQ(Values(*reply), Numbers{3});
      answered.Add(1);
      if (answered.value() >= 100) device_.ruined.Add(1);
    }
    EXPECT_TRUE(Fails(reply, StatusCode::kUnavailable, "ruined"));
  });
  EXPECT_EQ(reports.value(), 1);
}

TEST(MessageBudgetStress, GrantsNoMoreThanItsLimitAndGetsItAllBack) {
  Budget budget = MessageBudget(1 << 20);
  Gauge granted;
  Stress(1000, [&](Random& random) {
    Charge share(budget);
    const auto piece = static_cast<int64_t>(1 + random() % 200'000);
    int64_t held = 0;
    for (int k = 0; k < 4 && share.Grow(piece).ok(); ++k) {
      held += piece;
      granted.Add(piece);
      std::this_thread::yield();
    }
    granted.Add(-held);
  });
  EXPECT_GT(granted.peak(), 0);
  EXPECT_LE(granted.peak(), budget.limit());
  EXPECT_EQ(budget.used(), 0);
}

TEST(ThreadPoolStress, RunsAndReportsEachJobThatItTakesWithinItsLimit) {
  constexpr int kLimit = 3;
  Gauge running;
  Gauge reported;
  {
    // Threads retire at once, so their ends meet the starts of others.
    ThreadPool pool(kLimit, std::chrono::milliseconds(0));
    const ThreadPool::Job job = {[&] {
                                   running.Add(1);
                                   std::this_thread::yield();
                                   running.Add(-1);
                                   return absl::OkStatus();
                                 },
                                 [&](const absl::Status&) { reported.Add(1); }};
    Stress(100, [&](Random&) {
      while (!pool.Start(job).ok()) std::this_thread::yield();
    });
  }
  EXPECT_EQ(reported.value(), kThreads * 100);
  EXPECT_LE(running.peak(), kLimit);
}

#ifdef WARPFOLD_HAVE_CUDA
// The simulator's driver has one lock, which would order the threads. So they only borrow.
TEST(StreamPoolStress, LendsEachStreamToOneThreadAtATime) {
  constexpr int kRounds = 300;
  ASSERT_OK(cuda::OpenDriver());
  ASSERT_OK_AND_ASSIGN(const auto context, cuda::Context::Open(0));
  std::vector<std::unique_ptr<cuda::Stream>> streams(3);
  std::map<const cuda::Stream*, int> uses;
  for (auto& stream : streams) {
    ASSERT_OK_AND_ASSIGN(stream, cuda::Stream::Create(*context));
    uses[stream.get()] = 0;
  }
  cuda::StreamPool pool(std::move(streams));
  Stress(kRounds, [&](Random&) {
    const cuda::StreamPool::Borrowed stream = pool.Borrow();
    int& count = uses.at(stream.get());
    const int before = count;
    std::this_thread::yield();
    count = before + 1;
  });
  int total = 0;
  for (const auto& [stream, count] : uses) total += count;
  EXPECT_EQ(total, kThreads * kRounds);
  EXPECT_EQ(pool.in_use(), 0);
}
#endif

}  // namespace
}  // namespace warpfold::test
