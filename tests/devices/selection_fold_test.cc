// Top-k with a small k over many short slices, which the CPU runs as an ordinary fold.

#include <array>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "tests/devices/fixture.h"
#include "tests/devices/random.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using enum DType;

constexpr int64_t kElements = 1 << 17;  // The fewest that get such a kernel.

class SelectionFold : public testing::Test {
 protected:
  void SetUp() override {
    if (OnCuda()) GTEST_SKIP() << "a GPU has kernels of its own for these";
  }

  Tensor Filled(DType type, const Layout& layout, Flavor flavor) {
    return MakeTensor(type, layout, [&](int64_t) { return random_.Element(type, flavor, 20); });
  }

  Random random_{Seed()};
};

Request Best(Tensor x, Shape axes, const Reduction& options, const char* strategy) {
  Request request = MakeRequest({std::move(x)}, {options, options}, std::move(axes));
  request.spec.reductions[0].op = "topk";
  request.spec.reductions[1].op = "argtopk";
  request.strategy = strategy;
  return request;
}

TEST_F(SelectionFold, AgreesForEachTypeOnAnyData) {
  for (bool smallest = false; const DType type : {kF32, kF32, kBF16, kF16, kI32, kU32, kI8, kU8}) {
    for (const Flavor flavor : {Flavor::kTied, Flavor::kExtreme, Flavor::kSpecial}) {
      EXPECT_OK(Agrees(Best(Filled(type, {{kElements / 37 + 1, 37}}, flavor), {1},
                            {.k = 3, .smallest = smallest}, "rows")));
    }
    smallest = !smallest;
  }
}

// Some slices are shorter than k.
TEST_F(SelectionFold, AgreesInEachLayout) {
  const std::array<std::tuple<Layout, Shape, int64_t, const char*>, 5> cases = {{
      {{{kElements / 5 + 1, 5}}, {1}, 7, "short_rows"},
      {{{131, 1003}}, {0}, 16, "columns"},
      {{{1031, 131}, {1, 1031}}, {1}, 1, "columns"},
      {{{3, 1003, 45}, {-50'000, 47, 1}, 100'000}, {0, 2}, 5, "rows"},
      {{{2003, 67}, {300, 3}}, {1}, 2, "strided"},
  }};
  for (const auto& [layout, axes, k, strategy] : cases) {
    Request request = Best(Filled(kF32, layout, Flavor::kTied), axes, {.k = k}, strategy);
    EXPECT_OK(Agrees(request));
    request.spec.order = Order::kColumnMajor;
    EXPECT_OK(Agrees(request));
  }
}

// The second value of the param finds the first one's fold in the cache.
TEST_F(SelectionFold, FiltersSeeTheirParams) {
  const Tensor x = Filled(kF32, {{kElements / 19 + 1, 19}}, Flavor::kSpecial);
  for (const double c : {0.5, -0.25}) {
    EXPECT_OK(Agrees(Best(x, {1}, {.where = "x > c", .params = {{"c", c}}, .k = 4}, "rows")));
  }
}

TEST_F(SelectionFold, LongSlicesWideElementsAndALargeKAreLeftToTheSelection) {
  const Tensor rows = Filled(kF32, {{kElements / 32, 32}}, Flavor::kSmooth);
  EXPECT_OK(Agrees(Best(rows, {0, 1}, {.k = 2}, "selection")));
  const Tensor wide = Filled(kF64, rows.layout, Flavor::kSmooth);
  EXPECT_OK(Agrees(Best(wide, {1}, {.k = 2}, "selection")));
  EXPECT_OK(Agrees(Best(rows, {1}, {.k = 17}, "selection")));
}

// With AVX-512 this top-k alone is a fold, and without it a selection.
TEST_F(SelectionFold, ASumBesideItTakesTheSamePassOnEveryProcessor) {
  const ReduceSpec spec = {{{.op = "sum"}, {.op = "topk", .k = 2}}, {{1}}};
  ASSERT_OK_AND_ASSIGN(const Explanation plan,
                       SharedEngine().Explain({{{kF32, {{8192, 500}}}}, spec}));
  EXPECT_EQ(plan.strategy, "selection");
}

TEST_F(SelectionFold, AHeavyMapThatWouldMakeTheFoldSprawlIsLeftToTheSelection) {
  std::string map = "x";
  for (int k = 1; k <= 300; ++k) map += absl::StrCat(" + x * ", k, ".5");
  const ReduceSpec spec = {{{.op = "topk", .map = map, .k = 16}}, {{1}}};
  ASSERT_OK_AND_ASSIGN(const Explanation plan,
                       SharedEngine().Explain({{{kF32, {{8192, 64}}}}, spec}));
  EXPECT_EQ(plan.strategy, "selection");
}

// A shard takes the selection's kernel.
TEST_F(SelectionFold, ItsStateHasTheBytesOfTheSelections) {
  for (const DType type : {kF32, kI8}) {
    for (const bool smallest : {false, true}) {
      const Tensor x = Filled(type, {{kElements / 9 + 1, 9}}, Flavor::kTied);
      const Request best = Best(
          x, {1},
          {.map = "i % 2 == 0 ? x : i8(1)", .where = "i != 3", .k = 12, .smallest = smallest}, "");
      ReduceRequest request = Borrowed(best);
      request.partial = true;
      ASSERT_OK_AND_ASSIGN(const Reply folded, SharedEngine().Reduce(request));
      request.shard = Shard{{0, 0}};
      ASSERT_OK_AND_ASSIGN(const Reply selected, SharedEngine().Reduce(request));
      EXPECT_NE(folded.execution.strategy, selected.execution.strategy);
      // The headers differ, and only the checksum follows the entries.
      const size_t entries = x.layout.shape[0] * 12 * 2 * sizeof(uint64_t);
      const auto last = [&](const Reply& reply) {
        const std::string& bytes = reply.results[0].tensor.bytes;
        return bytes.substr(bytes.size() - sizeof(uint32_t) - entries, entries);
      };
      EXPECT_TRUE(last(folded) == last(selected)) << Name(type) << " " << smallest;
    }
  }
}

}  // namespace
}  // namespace warpfold::test
