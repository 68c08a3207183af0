// A server that falls idle gives the system back what its busiest moment took.

#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <future>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/e2e/stub_test.h"

namespace warpfold::test {
namespace {

class IdleMemory : public StubTest {
 protected:
  // For threads' stacks and caches, and code that runs for the first time.
  static constexpr int64_t kLastingBytes = 24 * kMiB;

  void SetUp() override {
    if (SERVER_IS_SANITIZED) GTEST_SKIP() << "a sanitizer holds on to freed memory";
    Start();
    const std::vector<float> few(8);
    ASSERT_OK(client->Reduce("sum", View(few)));
    at_rest_ = ProcessBytes();
  }

  int64_t Growth() const { return ProcessBytes() - at_rest_; }

  void ExpectGrowthToEnd() const {
    EXPECT_TRUE(Eventually([&] { return Growth() < kLastingBytes; })) << Growth() << " bytes stay";
  }

 private:
  int64_t ProcessBytes() const {
    int64_t mapped_pages = 0;
    int64_t resident_pages = 0;
    std::ifstream(absl::StrCat("/proc/", server->pid(), "/statm")) >> mapped_pages >>
        resident_pages;
    EXPECT_GT(resident_pages, 0);
    return resident_pages * sysconf(_SC_PAGESIZE);
  }

  int64_t at_rest_ = 0;
};

TEST_F(IdleMemory, LosesTheBufferOfADroppedTensor) {
  Put(Pattern(2 * kLastingBytes));
  EXPECT_GT(Growth(), kLastingBytes);
  ASSERT_OK(Call(&Stub::Drop, R"({"tensor": {"name": "t"}})"));
  ExpectGrowthToEnd();
}

TEST_F(IdleMemory, LosesThePagesOfABurstOfMessages) {
  const std::vector<float> values(kMiB);
  std::vector<std::future<absl::Status>> calls(24);
  for (auto& call : calls) {
    call = std::async(std::launch::async,
                      [&] { return client->Reduce("sum", View(values)).status(); });
  }
  for (auto& call : calls) EXPECT_OK(call.get());
  ExpectGrowthToEnd();
}

}  // namespace
}  // namespace warpfold::test
