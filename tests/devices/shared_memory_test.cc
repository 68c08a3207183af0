// Inputs in shared memory, and the life of its regions.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <numeric>
#include <thread>

#include "server/engine/regions/region.h"
#include "tests/devices/data_fixture.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::FieldsAre;
using enum DType;
using enum Destination::Kind;

const ReduceSpec kSum = {Ops({"sum"})};

class DataSharedMemoryTest : public testing::Test {
 protected:
  void SetUp() override {
    std::vector<float> numbers(3 * page / 4);
    std::iota(numbers.begin(), numbers.end(), 0);
    ASSERT_EQ(write(file, numbers.data(), 3 * page), 3 * page);
    ASSERT_OK_AND_ASSIGN(const int64_t bytes, engine.RegisterRegion("/" + name));
    ASSERT_EQ(bytes, 3 * page);
  }

  void TearDown() override {
    engine.UnregisterRegion(name).IgnoreError();
    shm_unlink(("/" + name).c_str());
    close(file);
  }

  absl::StatusOr<Reply> Sum(Layout layout, int64_t byte_offset = 0) {
    return engine.Reduce({{SharedView{name, kF32, std::move(layout), byte_offset}}, kSum});
  }

  DataEngine& data = SharedDataEngine();
  Engine& engine = data.engine;
  const Tensor six = Dense(kF32, {2, 3}, {1, 2, 3, 4, 5, 6});
  const int64_t page = sysconf(_SC_PAGESIZE);
  const std::string name = absl::StrCat("warpfold-test-", getpid());
  const int file = shm_open(("/" + name).c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
};

TEST_F(DataSharedMemoryTest, EachOffsetAppliesOnceAndBoundsComeFromTheObject) {
  EXPECT_THAT(Numbers(Sum({{2}, {2}, 3}, 40)), ElementsAre(13 + 15));
  EXPECT_OK(Sum({{page / 4}}, 2 * page));
  EXPECT_TRUE(IsInvalid(Sum({{page / 4}}, 2 * page + 1), "reaches element"));
  EXPECT_TRUE(IsInvalid(Sum({{0}}, 3 * page + 1), "byte_offset"));
  EXPECT_TRUE(IsInvalid(Sum({{1}}, -4), "byte_offset"));
  ASSERT_OK(engine.UnregisterRegion(name));
  EXPECT_TRUE(Fails(Sum({{1}}), StatusCode::kNotFound, "no region"));
}

TEST_F(DataSharedMemoryTest, OnlyAllowedNamesAreMapped) {
  const std::string other = absl::StrCat("other-test-", getpid());
  for (const std::string& refused : {other, "warpfold-/../" + other}) {
    EXPECT_TRUE(Fails(engine.RegisterRegion(refused), StatusCode::kPermissionDenied,
                      "--shared-memory-prefix"));
  }
  EXPECT_TRUE(Fails(engine.RegisterRegion(name + "-absent"), StatusCode::kNotFound, "cannot map"));
  EXPECT_TRUE(Fails(SharedEngine().RegisterRegion(name), StatusCode::kPermissionDenied,
                    "--allow-shared-memory"));
}

TEST_F(DataSharedMemoryTest, ARegionOutlivesItsRegistrationWhileACallReadsIt) {
  Feed feed(six);
  feed.meanwhile = [&] { EXPECT_OK(engine.UnregisterRegion(name)); };
  EXPECT_THAT(Numbers(data.Stream(
                  {{Streamed{kF32, {2, 3}}, SharedView{name, kF32, {{3}}}}, {Ops({"dot"})}}, feed)),
              ElementsAre(2 + 6 + 5 + 12));
}

TEST_F(DataSharedMemoryTest, ShrinkingDuringACallFailsThatCallAndItsWrites) {
  for (const int64_t size : {page, 2 * page + 8}) {
    ASSERT_EQ(ftruncate(file, 3 * page), 0);
    ASSERT_OK(engine.RegisterRegion(name));
    Feed feed(six);
    feed.meanwhile = [&] { ASSERT_EQ(ftruncate(file, size), 0); };
    EXPECT_TRUE(
        Fails(data.Stream({{Streamed{kF32, {2, 3}}, SharedView{name, kF32, {{3}}, 2 * page}},
                           {Ops({"dot"})},
                           {To(kStore, {"t"})}},
                          feed),
              StatusCode::kFailedPrecondition, "has shrunk"));
    EXPECT_EQ(data.ResidentBytes(), 0);
    EXPECT_THAT(Numbers(Sum({{2}, {2}, 3}, 40)), ElementsAre(13 + 15));
  }
}

TEST_F(DataSharedMemoryTest, ZerosThatStoodInAreNeverTakenForDataOnceItGrowsBack) {
  Budget budget(int64_t{1} << 20, {"the host", "regions", "this test"});
  ASSERT_OK_AND_ASSIGN(const auto region, Region::Map(name, budget));
  ASSERT_EQ(ftruncate(file, page), 0);
  EXPECT_EQ(region->bytes()[2 * page + 2], std::byte{0});
  ASSERT_EQ(ftruncate(file, 3 * page), 0);
  EXPECT_OK(region->CheckIntact(page));
  EXPECT_TRUE(
      Fails(region->CheckIntact(3 * page), StatusCode::kFailedPrecondition, "register it again"));
}

TEST_F(DataSharedMemoryTest, AnUnwrittenPageIsChargedOnceHoweverManyCallsAskForIt) {
  ASSERT_EQ(ftruncate(file, 8 * page), 0);
  Budget budget(int64_t{1} << 20, {"the host", "regions", "this test"});
  ASSERT_OK_AND_ASSIGN(const auto region, Region::Map(name, budget));
  const int64_t mapped = budget.used();
  for (int attempt = 0; attempt < 3; ++attempt) ASSERT_OK(region->PrepareToRead(0, 5 * page));
  EXPECT_EQ(budget.used() - mapped, 2 * page);
  ASSERT_OK(region->PrepareToRead(4 * page, 8 * page));
  EXPECT_EQ(budget.used() - mapped, 5 * page);
}

TEST_F(DataSharedMemoryTest, AnOwnedRegionGoesWithItsLockAndAnyOtherStays) {
  const std::string owned = name + "-owned";
  const int lock = shm_open(("/" + owned).c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  ASSERT_EQ(ftruncate(lock, page), 0);
  EXPECT_TRUE(Fails(engine.RegisterRegion(owned, /*owned=*/true), StatusCode::kFailedPrecondition,
                    "nobody holds an exclusive flock"));
  ASSERT_EQ(flock(lock, LOCK_EX), 0);
  ASSERT_OK(engine.RegisterRegion(owned, /*owned=*/true));
  EXPECT_THAT(engine.ListRegions(),
              ElementsAre(FieldsAre(name, 3 * page, false), FieldsAre(owned, page, true)));

  close(lock);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  while (engine.ListRegions().size() > 1 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  EXPECT_THAT(engine.ListRegions(), ElementsAre(FieldsAre(name, 3 * page, false)));
  EXPECT_NE(shm_unlink(("/" + owned).c_str()), 0);
}

}  // namespace
}  // namespace warpfold::test
