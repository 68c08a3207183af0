// The parts of admission that need no device.

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

#include "server/engine/resources/host_budgets.h"
#include "server/engine/resources/turn_queue.h"
#include "server/metrics/process_memory.h"
#include "tests/support/status.h"

namespace warpfold {
namespace {

using test::Fails;

constexpr int64_t kMiB = int64_t{1} << 20;
constexpr auto kExhausted = absl::StatusCode::kResourceExhausted;

// A host of 8 GiB, of which 6 are available.
class MemoryLimitTest : public testing::Test {
 protected:
  void SetUp() override {
    Write("proc/meminfo", "MemTotal: 8388608 kB\nMemFree: 1 kB\nMemAvailable:  6291456 kB");
  }
  void TearDown() override { std::filesystem::remove_all(root); }

  void Write(const std::string& name, const absl::AlphaNum& text) const {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text.Piece() << '\n';
  }

  const std::filesystem::path root = absl::StrCat(testing::TempDir(), "warpfold-root-", getpid());
};

TEST_F(MemoryLimitTest, WithoutAGroupItIsTheHostsMemory) {
  EXPECT_EQ(MemoryLimitBytes(root), 8192 * kMiB);
  EXPECT_EQ(AvailableMemoryBytes(root), 6144 * kMiB);
}

TEST_F(MemoryLimitTest, InVersion2ItIsTheLowestOnTheWayUp) {
  Write("proc/self/cgroup", "0::/pods/pod:1/box");
  Write("proc/self/mountinfo",
        "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate");
  Write("sys/fs/cgroup/other/memory.max", kMiB);
  Write("sys/fs/cgroup/pods/pod:1/box/memory.max", "max");
  EXPECT_EQ(MemoryLimitBytes(root), 8192 * kMiB);
  Write("sys/fs/cgroup/pods/memory.max", 1024 * kMiB);
  Write("sys/fs/cgroup/pods/pod:1/memory.max", 2048 * kMiB);
  EXPECT_EQ(MemoryLimitBytes(root), 1024 * kMiB);
  Write("sys/fs/cgroup/pods/pod:1/box/memory.max", 512 * kMiB);
  EXPECT_EQ(MemoryLimitBytes(root), 512 * kMiB);
  EXPECT_EQ(AvailableMemoryBytes(root), 512 * kMiB);
}

TEST_F(MemoryLimitTest, InANamespaceTheGroupIsTheTopOfTheMount) {
  Write("proc/self/cgroup", "0::/");
  Write("proc/self/mountinfo", "30 22 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup rw");
  Write("sys/fs/cgroup/memory.max", 512 * kMiB);
  EXPECT_EQ(MemoryLimitBytes(root), 512 * kMiB);
}

TEST_F(MemoryLimitTest, InVersion1AContainersMountStartsPartWayDown) {
  Write("proc/self/cgroup", "5:cpu,cpuacct:/elsewhere\n4:memory:/docker/a b/inner\n0::/");
  Write("proc/self/mountinfo",
        "31 30 0:27 / /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
        "32 30 0:28 /docker/a\\040b /sys/fs/cgroup/memory ro master:9 - cgroup cgroup rw,memory\n"
        "33 30 0:28 /docker/sibling /mnt ro - cgroup cgroup rw,memory\n"
        "34 30 0:29 / /sys/fs/cgroup/unified ro - cgroup2 cgroup2 rw");
  Write("mnt/memory.limit_in_bytes", kMiB);
  Write("sys/fs/cgroup/memory/inner/memory.limit_in_bytes", "9223372036854771712");
  EXPECT_EQ(MemoryLimitBytes(root), 8192 * kMiB);
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", 1024 * kMiB);
  EXPECT_EQ(MemoryLimitBytes(root), 1024 * kMiB);
  Write("sys/fs/cgroup/memory/inner/memory.limit_in_bytes", 512 * kMiB);
  EXPECT_EQ(MemoryLimitBytes(root), 512 * kMiB);
}

TEST(HostTest, TheBudgetsLeaveRoomForMessagesAndTheProcess) {
  for (const int64_t limit : {512 * kMiB, 2048 * kMiB, kMiB * 1024 * 1024}) {
    for (const int64_t messages : {int64_t{0}, limit / 5}) {
      const int64_t process = 40 * kMiB;
      const int64_t scratch = limit / 10;
      HostBudgets host({limit, limit, process, 64}, {.message_memory = messages});
      const int64_t budgets =
          host.DeviceShare(limit - scratch) + host.buffers().limit() + host.records().limit();
      const int64_t others = 2 * (messages > 0 ? messages : limit / 8) + process + scratch;
      EXPECT_LE(budgets + others + 96 * kMiB, limit);
      EXPECT_GE(budgets, limit / 5);
    }
  }
}

// Three of its four streams are for long work.
class TurnQueueTest : public testing::Test {
 protected:
  using Outcome = absl::StatusOr<TurnQueue::Turn>;

  std::future<Outcome> Join(double seconds, const std::stop_token& stop = {},
                            const char* space = "a") {
    const int64_t before = queue.waiting();
    auto outcome =
        std::async(std::launch::async, [=, this] { return queue.Wait(space, seconds, stop); });
    while (queue.waiting() == before) std::this_thread::yield();
    return outcome;
  }

  TurnQueue::Turn Take(double seconds) { return queue.Wait("a", seconds, {}).value(); }

  TurnQueue queue{"gpu", 4, 1000};
  std::array<TurnQueue::Turn, 3> running = {Take(100), Take(100), Take(100)};
};

TEST_F(TurnQueueTest, LongWorkGoesInOrderAndShortWorkPassesIt) {
  std::future<Outcome> first = Join(300);
  std::future<Outcome> second = Join(1);
  TurnQueue::Turn brief = Take(0);
  std::future<Outcome> next_brief = Join(0);
  brief = nullptr;
  EXPECT_OK(next_brief.get());
  EXPECT_EQ(queue.waiting(), 2);

  running[0] = nullptr;
  ASSERT_OK_AND_ASSIGN(running[0], first.get());
  EXPECT_EQ(queue.waiting(), 1);
  running[1] = nullptr;
  EXPECT_OK(second.get());
}

TEST_F(TurnQueueTest, ABacklogPastTheLimitIsRefusedUntilAWaiterLeaves) {
  const std::stop_source stop;
  std::future<Outcome> leaving = Join(600, stop.get_token());
  EXPECT_TRUE(
      Fails(queue.Wait("a", 101, {}), kExhausted, "at least 900 s of work running or queued"));
  EXPECT_OK(queue.Wait("a", 0, {}));
  stop.request_stop();
  EXPECT_TRUE(Fails(leaving.get(), absl::StatusCode::kCancelled, "before it had a stream"));

  std::future<Outcome> next = Join(700);
  running[0] = nullptr;
  EXPECT_OK(next.get());
}

TEST_F(TurnQueueTest, ANamespaceWithFewerTurnsGoesFirstAndHasABacklogOfItsOwn) {
  std::future<Outcome> earlier = Join(700);
  std::future<Outcome> other = Join(900, {}, "b");
  running[0] = nullptr;
  ASSERT_OK_AND_ASSIGN(running[0], other.get());

  std::future<Outcome> others_second = Join(1, {}, "b");
  running[0] = nullptr;
  ASSERT_OK_AND_ASSIGN(running[0], others_second.get());
  EXPECT_EQ(queue.waiting(), 1);
  running[1] = nullptr;
  EXPECT_OK(earlier.get());
}

TEST(TurnQueueShareTest, WithOneStreamTheNamespaceThatHasHeldItLessGoesFirst) {
  TurnQueue queue("gpu", 1, 1000);
  TurnQueue::Turn turn = queue.Wait("a", 0, {}).value();
  std::string order;
  std::vector<std::jthread> callers;
  for (const char* space : {"a", "a", "b"}) {
    callers.emplace_back([&, space] {
      const TurnQueue::Turn own = queue.Wait(space, 0, {}).value();
      order += space;
    });
    while (queue.waiting() < std::ssize(callers)) std::this_thread::yield();
  }
  turn = nullptr;
  callers.clear();
  EXPECT_EQ(order, "baa");
}

TEST(TurnQueueShareTest, BesideAnothersShortWorkANamespaceHoldsFewTurns) {
  TurnQueue queue("gpu", 8, 100.5);
  // Work that has to wait is refused here, since its backlog would pass the limit.
  const auto starts = [&](double seconds) { return queue.Wait("a", seconds, {}).ok(); };
  const TurnQueue::Turn running = queue.Wait("a", 100, {}).value();
  queue.NoteImmediateWork("a");
  EXPECT_TRUE(starts(50));
  EXPECT_FALSE(queue.ShouldLeaveRoom("a", 50));
  queue.NoteImmediateWork("b");
  EXPECT_TRUE(queue.ShouldLeaveRoom("a", 50));
  EXPECT_FALSE(starts(50));
  EXPECT_TRUE(starts(1));
  const TurnQueue::Turn second = queue.Wait("a", 0, {}).value();
  queue.NoteImmediateWork("b");
  EXPECT_FALSE(starts(1));
}

TEST(TurnQueueShareTest, ShortWorkThatProvesSlowGivesWayAsLongWorkDoes) {
  TurnQueue queue("cpu", 8, 100);
  const auto take = [&] { return queue.Wait("a", 0, {}).value(); };
  TurnQueue::Turn turn = take();
  queue.NoteImmediateWork("b");
  EXPECT_FALSE(queue.ShouldLeaveRoom("a", 0));
  std::this_thread::sleep_for(std::chrono::duration<double>(2 * TurnQueue::kSlowSeconds));
  turn = nullptr;

  turn = take();
  queue.NoteImmediateWork("b");
  EXPECT_TRUE(queue.ShouldLeaveRoom("a", 0));
  std::future<TurnQueue::Turn> second = std::async(std::launch::async, take);
  while (queue.waiting() == 0 &&
         second.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
  }
  EXPECT_EQ(queue.waiting(), 1);
  turn = nullptr;
  EXPECT_NE(second.get(), nullptr);
}

TEST(TurnQueueLimitTest, LongWorkWaitsNoLongerThanTheLimit) {
  TurnQueue queue("gpu", 1, 0.01);
  const TurnQueue::Turn underestimated = queue.Wait("a", 0, {}).value();
  EXPECT_TRUE(Fails(queue.Wait("a", 0.005, {}), kExhausted, "no stream free for 0.01 s"));
  EXPECT_EQ(queue.waiting(), 0);
}

}  // namespace
}  // namespace warpfold
