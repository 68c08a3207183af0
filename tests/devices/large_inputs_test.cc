// The kernels that only large inputs get on the CPU. The reference would take long over those, so
// each input repeats a small one, and its results must repeat that one's.

#include <string>
#include <tuple>

#include "server/cpu/cpu_device.h"
#include "tests/devices/fixture.h"
#include "tests/devices/random.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using enum DType;

class LargeInputs : public testing::Test {
 protected:
  void SetUp() override {
    if (OnCuda()) GTEST_SKIP() << "a GPU's kernels do not depend on the size";
  }

  Tensor Small(DType type, const Shape& shape) {
    return MakeTensor(type, {shape}, [&](int64_t) { return random_.Between(-99, 99); });
  }

  Random random_{Seed()};
};

// Reduces axis 1 of `small`, and of `large`, which is that many times over.
void ExpectRepeats(const Tensor& small, const Tensor& large, const std::vector<Reduction>& exact,
                   Engine& engine = SharedEngine()) {
  const Request usual = MakeRequest({small}, exact, Shape{1});
  ASSERT_OK_AND_ASSIGN(const Reply wanted, Ask(usual));
  ASSERT_OK(Judge(wanted, usual));
  ASSERT_OK_AND_ASSIGN(const Reply found, Ask(MakeRequest({large}, exact, Shape{2}), engine));
  for (size_t k = 0; k < exact.size(); ++k) {
    std::string repeated;
    for (int64_t n = 0; n < large.layout.shape[0]; ++n) repeated += wanted.results[k].tensor.bytes;
    EXPECT_TRUE(found.results[k].tensor.bytes == repeated) << exact[k].op << "\n"
                                                           << Describe(usual);
  }
}

// A view that is large enough for tiles that fit its shape.
Tensor Broadcast(Tensor small) {
  Layout& layout = small.layout;
  layout.strides = StridesOf(layout);
  layout.strides.insert(layout.strides.begin(), 0);
  layout.shape.insert(layout.shape.begin(), (1 << 23) / *ElementCount(layout.shape) + 1);
  return small;
}

// Copies that are too large for the caches.
Tensor Copied(const Tensor& small) {
  Tensor large = {small.dtype, {small.layout.shape}};
  const std::string once = small.bytes.substr(0, BytesOf({small.dtype, small.layout}));
  while (large.bytes.size() <= 32 << 20) large.bytes += once;
  large.layout.shape.insert(large.layout.shape.begin(), std::ssize(large.bytes) / std::ssize(once));
  return large;
}

TEST_F(LargeInputs, ATileThatFitsItsRowsGivesTheResultsOfTheUsualOne) {
  for (const auto& [type, length] : {std::pair(kF32, 27), {kF32, 100}, {kF32, 203}, {kBF16, 390}}) {
    const Tensor x = Small(type, {101, length});
    ExpectRepeats(x, Broadcast(x), Ops({"sum_squares", "argmax"}));
  }
}

TEST_F(LargeInputs, TheLanesOfALargeStateAreJoinedInOrder) {
  const Tensor x = Small(kF32, {101, 43});
  ExpectRepeats(x, Broadcast(x), {{.op = "argtopk", .k = 6}});
}

// With and without columns that are left over, and rows that are.
TEST_F(LargeInputs, NarrowBlocksOfColumnsAgree) {
  for (const auto& [type, depth, width] :
       {std::tuple(kF32, 9, 20), {kF32, 3, 16}, {kF32, 77, 9}, {kBF16, 13, 47}}) {
    const Tensor x = Small(type, {7, depth, width});
    ExpectRepeats(x, Broadcast(x), Ops({"sum", "argmin"}));
  }
}

TEST_F(LargeInputs, KernelsThatSpareTheCachesAgree) {
  Metrics metrics;
  Engine tuned(Alone(OpenCpuDevice(0, "znver5").value()), metrics);
  for (const Shape& shape : {Shape{5, 1003}, Shape{301, 7}, Shape{2, 35, 301}}) {
    const Tensor x = Small(kF32, shape);
    ExpectRepeats(x, Copied(x), Ops({"sum", "argmax"}), tuned);
  }
}

}  // namespace
}  // namespace warpfold::test
