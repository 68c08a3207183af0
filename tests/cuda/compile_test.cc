// What NVRTC and its assembler make of the kernels, and the launches chosen for an H100.

#include <set>

#include "server/cuda/cuda_compiler.h"
#include "server/engine/request.h"
#include "tests/support/status.h"

namespace warpfold::cuda {
namespace {

using enum DType;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

struct Case {
  std::string name;
  std::vector<Reduction> reductions;
  Shape shape;
  Shape axes;
  std::string strategy;
  DType type = kF32;
};

Task TaskOf(const Case& c, const Tuning& tuning = {}) {
  const std::vector<TensorType> inputs = {{c.type, {c.shape}}};
  return Prepare(inputs, {.reductions = c.reductions, .axes = c.axes, .tuning = tuning}, {})
      .value()
      .task;
}

const std::vector<Reduction> kSum = {{.op = "sum"}};

// 1 GiB each.
std::vector<Case> BenchmarkCases() {
  const Shape square = {32768, 8192};
  const std::vector<Reduction> statistics = {
      {.op = "min"}, {.op = "max"}, {.op = "mean"}, {.op = "var"}};
  return {
      {"whole", kSum, {1 << 28}, {0}, "split"},
      {"rows", kSum, square, {1}, "block"},
      {"columns", kSum, square, {0}, "column"},
      {"rows of 4", kSum, {1 << 26, 4}, {1}, "thread"},
      {"rows of 256", kSum, {1 << 20, 256}, {1}, "warp"},
      {"4 columns", kSum, {1 << 26, 4}, {0}, "column"},
      {"128 columns", kSum, {1 << 21, 128}, {0}, "column"},
      {"4 rows", kSum, {4, 1 << 26}, {1}, "split"},
      {"channels", kSum, {256, 64, 128, 128}, {0, 2, 3}, "split"},
      {"middle axis", kSum, {1024, 1024, 256}, {1}, "column"},
      {"f16", kSum, {65536, 8192}, {1}, "warp", kF16},
      {"i8", kSum, {1 << 30}, {0}, "split", kI8},
      {"argmax rows", {{.op = "argmax"}}, square, {1}, "block"},
      {"argmax columns", {{.op = "argmax"}}, square, {0}, "column"},
      {"var columns", {{.op = "var"}}, square, {0}, "column"},
      {"logsumexp", {{.op = "logsumexp"}}, square, {1}, "block"},
      {"count", {{.op = "count", .where = "x > 0"}}, {1 << 28}, {0}, "split"},
      {"statistics", statistics, square, {1}, "block"},
  };
}

void ExpectWideLoadsAndNoSpills(const Case& c, int arch) {
  SCOPED_TRACE(absl::StrCat(c.name, " for sm_", arch));
  ASSERT_OK_AND_ASSIGN(const Binary binary, CudaCompiler({.arch = arch}).Compile(TaskOf(c)));
  EXPECT_THAT(binary.report,
              HasSubstr(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"));
  EXPECT_THAT(binary.ptx, Not(HasSubstr(".local")));
  EXPECT_THAT(binary.ptx, ContainsRegex(R"(ld\.global(\.nc)?\.(v4\.[bfu]32|v2\.[bfu]64))"));
  EXPECT_THAT(binary.ptx, Not(ContainsRegex(R"(\s(atom|red)\.[a-z.]*f(32|64))")));
}

TEST(CompileTest, BenchmarkKernelsHaveWideLoadsAndNoSpillsOnSm90) {
  for (const Case& c : BenchmarkCases()) ExpectWideLoadsAndNoSpills(c, 90);
}

TEST(CompileTest, SoDoSumsOnOlderAndNewerChips) {
  for (const int arch : {75, 100}) {
    if (arch == 100 && !CheckArch(arch).ok()) GTEST_SKIP() << "NVRTC before 12.8 has no sm_100";
    for (const Case& c : BenchmarkCases()) {
      if (c.reductions[0].op == "sum" || c.name == "statistics")
        ExpectWideLoadsAndNoSpills(c, arch);
    }
  }
}

TEST(CompileTest, MultiplyAndAddAreNotContracted) {
  const Case c = {"", {{.op = "max", .map = "x * x + 1"}}, {1024}, {0}};
  ASSERT_OK_AND_ASSIGN(const Binary binary, CudaCompiler({}).Compile(TaskOf(c)));
  EXPECT_THAT(binary.ptx, HasSubstr("mul.rn.f32"));
  EXPECT_THAT(binary.ptx, Not(HasSubstr("fma.")));
}

TEST(CompileTest, TheListedSourceCompilesAloneAndHasNoneOfTheCallersText) {
  const FoldSpec fold = {{{"zebra", kF64, "0", "x * quokka", "a.zebra + b.zebra"}}, "zebra"};
  const Case c = {"", {{.fold = fold, .label = "narwhal", .params = {{"quokka", 2}}}}, {1024}, {0}};
  ASSERT_OK_AND_ASSIGN(const std::string source,
                       CudaCompiler({}).List(TaskOf(c), Listing::kSource));
  EXPECT_THAT(source, Not(ContainsRegex("zebra|quokka|narwhal|#include")));
  EXPECT_OK(Compile(source, 90));
}

TEST(CompileTest, UnknownArchitecturesAreRefused) {
  EXPECT_TRUE(test::IsInvalid(MakeCudaCompiler("sm_13"), "this NVRTC compiles for sm_"));
  EXPECT_TRUE(test::IsInvalid(MakeCudaCompiler("sm_90 -G"), "it must be cpu, or sm_"));
}

TEST(LaunchTest, EachLayoutGetsItsStrategyAndFillsTheChip) {
  for (const Case& c : BenchmarkCases()) {
    const Outline outline = CudaCompiler({}).Describe(TaskOf(c));
    EXPECT_EQ(outline.strategy, c.strategy) << c.name;
    EXPECT_GE(outline.blocks * outline.threads_per_block, 132 * 2048) << c.name;
  }
}

TEST(LaunchTest, TheLastBlockJoinsFewStatesInTurn) {
  for (const int64_t columns : {3, 128, 1000, 8192}) {
    const Launch launch = ChooseLaunch(TaskOf({"", kSum, {1 << 22, columns}, {0}}), {});
    EXPECT_GT(launch.geometry.splits, 1) << columns;
    EXPECT_LE(launch.geometry.splits, 16 * launch.geometry.team) << columns;
  }
}

TEST(LaunchTest, ForcedChoicesAreObeyed) {
  const Outline outline =
      CudaCompiler({}).Describe(TaskOf({"", kSum, {3, 10}, {1}}, {Strategy::kSplit, 64, 7}));
  EXPECT_EQ(outline.strategy, "split");
  EXPECT_EQ(outline.threads_per_block, 64);
  EXPECT_EQ(outline.blocks, 21);
}

TEST(LaunchTest, TheKeyHasTheArchitectureButNotTheShape) {
  std::set<std::string> keys;
  for (int64_t rows = 5000; rows < 5010; ++rows) {
    const Task task = TaskOf({"", kSum, {rows, 4 * rows}, {1}});
    for (const int arch : {80, 90}) keys.insert(CudaCompiler({.arch = arch}).Describe(task).key);
  }
  EXPECT_EQ(keys.size(), 2);
}

}  // namespace
}  // namespace warpfold::cuda
