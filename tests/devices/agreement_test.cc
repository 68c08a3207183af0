// The device against the reference on generated data, and against itself.
#include <gtest/gtest.h>
#include <oneapi/tbb/global_control.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "server/cpu/cpu_device.h"
#include "server/device/device.h"
#include "tests/devices/fixture.h"
#include "tests/devices/random_request.h"
#include "tests/devices/routes.h"
#include "tests/reference/reduce.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using enum DType;
using reference::Operation;

// x, and a y that in every other slice is a near copy of it, so that pairs are sometimes close.
std::vector<Tensor> RandomPair(Random& random, const Route& route, DType type, Flavor flavor) {
  const auto draw = [&] { return random.Element(type, flavor, route.length); };
  std::vector<Complex> drawn;
  Tensor x = route.Fill(type, [&](int64_t, int64_t) { return drawn.emplace_back(draw()); });
  Tensor y = route.Fill(type, [&](int64_t output, int64_t index) {
    const bool copied = output % 2 == 0 && !random.OneIn(route.length);
    return copied ? drawn[output * route.length + index] : draw();
  });
  return {std::move(x), std::move(y)};
}

// Runs each request along `route` on every flavor of data.
absl::Status AgreesOnEveryFlavor(Random& random, const Route& route, DType type,
                                 const std::vector<std::vector<Reduction>>& requests) {
  for (const Flavor flavor : kAllFlavors) {
    const std::vector<Tensor> pair = RandomPair(random, route, type, flavor);
    for (const std::vector<Reduction>& reductions : requests) {
      int inputs = 1;
      for (const Reduction& reduction : reductions) {
        inputs = std::max(inputs, reference::FindOperation(reduction.op)->inputs);
      }
      WF_RETURN_IF_ERROR(
          Within(absl::StrCat("WARPFOLD_TEST_SEED=", Seed(), ", flavor ", static_cast<int>(flavor)),
                 Agrees(route.Reduce({pair.begin(), pair.begin() + inputs}, reductions))));
    }
  }
  return absl::OkStatus();
}

TEST(Smoke, EveryStrategyAgreesWithTheReference) {
  Random random(Seed());
  std::set<std::string> reached;
  for (const Route& route : Routes()) {
    const std::vector<Tensor> pair = RandomPair(random, route, kF32, Flavor::kSmooth);
    EXPECT_OK(Agrees(route.Reduce(pair, Ops({"sum", "var", "argmax", "dot"}))));
    const std::vector<Tensor> bytes = RandomPair(random, route, kI8, Flavor::kSmooth);
    EXPECT_OK(Agrees(route.Reduce({bytes[0]}, Ops({"sum"}))));
    reached.insert(route.strategy);
  }
  using Names = std::set<std::string>;
  EXPECT_EQ(reached, OnCuda()
                         ? Names({"thread", "warp", "block", "column", "split"})
                         : Names({"rows", "columns", "short_rows", "thin_columns", "strided"}));
}

class EveryType : public testing::TestWithParam<DType> {
 protected:
  // Deals the operations that accept this type out to the routes. The deal turns by one from each
  // type to the next, so over all types each operation meets each route.
  static std::vector<std::vector<Reduction>> Deal(Random& random, size_t routes) {
    std::vector<Operation> operations(reference::Operations().begin(),
                                      reference::Operations().end());
    Random(Seed()).Shuffle(operations);
    std::vector<std::vector<Reduction>> hands(routes);
    auto turn = static_cast<size_t>(GetParam());
    for (const Operation& operation : operations) {
      if (!operation.Accepts(GetParam())) continue;
      hands[turn++ % routes].push_back(RandomReduction(random, operation, GetParam()));
    }
    return hands;
  }

  Random random_{Seed() * kAllDTypes.size() + static_cast<uint64_t>(GetParam())};
};

TEST_P(EveryType, AgreesInEveryOperationAndStrategy) {
  const std::vector<Route> routes = Routes();
  const std::vector<std::vector<Reduction>> hands = Deal(random_, routes.size());
  for (size_t k = 0; k < routes.size(); ++k) {
    std::vector<std::vector<Reduction>> requests = {hands[k]};
    // An operation alone can take a shorter path than a fused one. The CPU compiles fast enough to
    // try them all.
    if (!OnCuda()) {
      for (const Reduction& reduction : hands[k]) requests.push_back({reduction});
    }
    EXPECT_OK(AgreesOnEveryFlavor(random_, routes[k], GetParam(), requests));
  }
}

INSTANTIATE_TEST_SUITE_P(, EveryType, testing::ValuesIn(kAllDTypes),
                         [](const auto& param) { return Name(param.param); });

TEST(Views, EveryOtherElementIsReadUpToTheLastAndNoFurther) {
  for (const DType type : {kU8, kF32, kC64}) {
    for (const Layout& layout : {Layout{{6, 160}, {319, 2}}, Layout{{1031, 8}, {16, 2}}}) {
      const Tensor x = MakeTensor(type, layout, [](int64_t k) { return Complex(k % 23); });
      for (const int64_t axis : {0, 1})
        EXPECT_OK(Agrees(MakeRequest({x}, Ops({"sum"}), Shape{axis})));
      if (OnSimulator()) break;
    }
  }
}

TEST(LongRoutes, AgreeWherePartialStatesMerge) {
  Random random(Seed());
  for (const Route& route : LongRoutes()) {
    const std::vector<Reduction> reductions = {
        {.op = "prod"}, {.op = "std"},         {.op = "argmin", .ties = Ties::kLast},
        {.op = "max"},  {.op = "first_index"}, {.op = "mean", .where = "x > 0"}};
    EXPECT_OK(AgreesOnEveryFlavor(random, route, kF32, {reductions}));
  }
}

TEST(LongRoutes, AreCutIntoSeveralTasksOnTheCpu) {
  if (OnCuda()) GTEST_SKIP() << "a GPU's blocks follow from the tuning";
  for (const Route& route : LongRoutes()) {
    const Tensor x = route.Fill(kF32, [](int64_t, int64_t) { return 0; });
    ASSERT_OK_AND_ASSIGN(
        const Explanation explanation,
        SharedEngine().Explain({{{kF32, x.layout}}, route.Reduce({}, Ops({"sum"})).spec}));
    EXPECT_GT(explanation.blocks, 1) << route.strategy;
  }
}

TEST(Tails, SmallExtentsAgree) {
  Random random(Seed());
  const auto agrees = [&](Route route, int64_t outputs, int64_t length) {
    route.outputs = outputs;
    route.length = length;
    // The CPU chooses by the extents, and no kernel runs when there are no outputs.
    if (!OnCuda() || outputs == 0) route.strategy = "";
    const Tensor x = route.Fill(kF32, [&](int64_t, int64_t) { return random.Between(1, 99); });
    return Agrees(route.Reduce({x}, Ops({"sum", "argmax"})));
  };
  const int64_t step = OnSimulator() ? 11 : 1;
  for (const Route& route : Routes()) {
    for (int64_t extent = 0; extent <= 35; extent += step) {
      EXPECT_OK(agrees(route, route.outputs, extent));
      EXPECT_OK(agrees(route, extent, std::min<int64_t>(route.length, 1031)));
    }
  }
}

// Each size of element is transposed in squares of its own side, of which the last may overlap.
TEST(Tails, ShortRowsOfEveryLengthAgree) {
  if (OnCuda()) GTEST_SKIP() << "only the CPU transposes them";
  Random random(Seed());
  for (const auto& [type, lengths] : {std::pair(kF32, Shape{4, 5, 7, 8, 10, 16}),
                                      {kF64, {2, 3, 6}},
                                      {kBF16, {8, 9, 15, 16}},
                                      {kI8, {13}},
                                      {kC64, {2, 3, 5}}}) {
    for (const int64_t length : lengths) {
      const Tensor x = MakeTensor(type, {{1035, length}},
                                  [&](int64_t) { return random.Element(type, Flavor::kTied, 1); });
      const Tensor weights = MakeTensor(type, {{length}}, [](int64_t k) { return k + 1; });
      Request request = MakeRequest({x, weights}, Ops({"dot"}), Shape{1});
      request.strategy = "short_rows";
      EXPECT_OK(Agrees(request));
    }
  }
}

// Rows in step with some left over, and rows in parts that end unevenly, across blocks too.
TEST(Tails, StreamsOfUnequalLengthAgree) {
  if (OnCuda()) GTEST_SKIP() << "only the CPU reads in streams";
  Random random(Seed());
  for (const Shape& shape : {Shape{5, 1100}, Shape{7, 4200}, Shape{1, 4097}, Shape{3, 4300},
                             Shape{2, 4500}, Shape{4, 65536 + 70}, Shape{1, 65536 + 3}}) {
    const Tensor x = MakeTensor(kF32, {shape}, [&](int64_t) { return random.Between(1, 9999); });
    for (const char* op : {"sum", "var", "argmax"}) {
      EXPECT_OK(Agrees(MakeRequest({x}, Ops({op}), Shape{1})));
    }
  }
}

// The CPU stacks such blocks into strips, of which the last is short.
TEST(Tails, SmallBlocksOfColumnsAgree) {
  Random random(Seed());
  const Tensor x = MakeTensor(kF32, {{OnSimulator() ? 7 : 201, 9, 20}},
                              [&](int64_t) { return random.Between(1, 9999); });
  EXPECT_OK(Agrees(MakeRequest({x}, Ops({"mean", "argmax"}), Shape{1})));
}

TEST(RandomRequests, AgreeWithTheReference) {
  for (uint64_t seed = Seed(); seed < Seed() + RandomCases(); ++seed) {
    Random random(seed);
    Request request = RandomRequest(random);
    for (const Flavor flavor :
         {Flavor::kSmooth, random.Pick(kAllFlavors), Flavor::kTied, Flavor::kSpecial}) {
      Refill(random, flavor, request);
      const absl::Status status = Agrees(request);
      EXPECT_OK(status) << "To repeat: WARPFOLD_TEST_SEED=" << seed << " WARPFOLD_TEST_CASES=1";
      if (!status.ok()) break;
    }
  }
}

TEST(Tuning, NoStrategyOrGeometryChangesAnExactAnswer) {
  if (!OnCuda()) GTEST_SKIP() << "the CPU ignores tuning";
  Random random(Seed());
  // Two kept and two reduced axes, none of which can merge, and none of which is contiguous.
  const Layout awkward{{3, 37, 2, 29}, {-5000, 2, 2400, 80}, 10001};
  const Tensor x = MakeTensor(kI16, awkward, [&](int64_t) { return random.Between(-99, 99); });
  Request request = MakeRequest({x}, Ops({"sum", "argmax"}), Shape{1, 3});
  using enum Strategy;
  for (const Strategy strategy : {kThread, kWarp, kBlock, kColumn, kSplit}) {
    request.strategy = Name(strategy);
    for (const int threads : {32, 1024}) {
      for (const int blocks : strategy == kSplit ? std::vector{1, 2, 40} : std::vector{0}) {
        request.spec.tuning = {strategy, threads, blocks};
        EXPECT_OK(Agrees(request));
      }
    }
  }
}

// A plain f32 sum and f64 results from widely spread data: any change of order shows in the bits.
Request OrderSensitive(const Route& route) {
  Random random(Seed());
  const Tensor x = route.Fill(kF32, [&](int64_t, int64_t) {
    const Real scale = std::exp2(random.Uniform(-20, 20));
    return scale * random.Uniform(-1, 1);
  });
  return route.Reduce({x}, {{.fold = FoldSpec{{{"s", kF32, "0", "x", "a.s + b.s"}}, "s"}},
                            {.op = "sum", .out_dtype = kF64},
                            {.op = "var", .out_dtype = kF64}});
}

testing::AssertionResult SameBits(const absl::StatusOr<Reply>& a, const absl::StatusOr<Reply>& b) {
  if (!a.ok() || !b.ok()) return testing::AssertionFailure() << a.status() << ", " << b.status();
  for (size_t k = 0; k < a->results.size(); ++k) {
    if (a->results[k].tensor.bytes != b->results.at(k).tensor.bytes) {
      return testing::AssertionFailure()
             << a->results[k].label << " differs in " << a->execution.strategy;
    }
  }
  return testing::AssertionSuccess();
}

TEST(SameBits, WhateverTheThreadCount) {
  if (OnCuda()) GTEST_SKIP() << "only the CPU has a thread count";
  // Otherwise oneTBB starts no more threads than the machine has cores.
  const tbb::global_control allowance(tbb::global_control::max_allowed_parallelism, 8);
  for (const Route& route : LongRoutes()) {
    const Request request = OrderSensitive(route);
    const absl::StatusOr<Reply> usual = Ask(request);
    for (const int threads : {1, 3, 8}) {
      TestEngine other(threads);
      EXPECT_TRUE(SameBits(usual, Ask(request, other.engine))) << threads << " threads";
    }
  }
}

TEST(SameBits, WhicheverCpuTheKernelsAreTunedFor) {
  if (OnCuda()) GTEST_SKIP() << "only the CPU is tuned by its design";
  Metrics metrics;
  Engine usual(Alone(OpenCpuDevice(0, "generic").value()), metrics);
  Engine tuned(Alone(OpenCpuDevice(0, "znver5").value()), metrics);
  // Rows that are read in parts, and in step with some left over.
  for (const auto& [outputs, length] : {std::pair(2, 140001), {39, 5003}}) {
    const Request request = OrderSensitive({"rows", Route::Storage::kRows, outputs, length});
    EXPECT_TRUE(SameBits(Ask(request, usual), Ask(request, tuned))) << outputs << " rows";
  }
}

TEST(SameBits, WhereverLongWorkIsCutIntoLaunches) {
  if (!OnCuda()) GTEST_SKIP() << "only a GPU has launches";
  std::vector<Request> requests;
  for (const Route& route : LongRoutes()) requests.push_back(OrderSensitive(route));
  // With more items than a launch has blocks, and then with legs that end within and between rows.
  requests.push_back(
      OrderSensitive({"block", Route::Storage::kRows, 41, 9001, {Strategy::kBlock}}));
  requests.push_back(OrderSensitive({"warp", Route::Storage::kRows, 3, 40001, {Strategy::kWarp}}));
  requests.back().inputs[0].layout = {{3, 35, 1100}, {40001, 1111, 1}};
  requests.back().spec.axes = {{1, 2}};

  Metrics metrics;
  Engine paced(OpenGpuThatPacesEverything(), metrics);
  for (const Request& request : requests) {
    const absl::StatusOr<Reply> whole = Ask(request);
    const absl::StatusOr<Reply> cut = Ask(request, paced);
    ASSERT_TRUE(SameBits(whole, cut));
    EXPECT_NE(whole->execution.kernel, cut->execution.kernel);
  }
}

TEST(SameBits, WhateverTheLoad) {
  for (const Route& route : LongRoutes()) {
    const Request request = OrderSensitive(route);
    const absl::StatusOr<Reply> alone = Ask(request);
    std::vector<std::future<absl::StatusOr<Reply>>> crowd(6);
    for (auto& reply : crowd) reply = std::async(std::launch::async, [&] { return Ask(request); });
    for (auto& reply : crowd) EXPECT_TRUE(SameBits(alone, reply.get()));
  }
}

TEST(SameBits, WhateverTheAddress) {
  for (Route route : LongRoutes()) {
    const absl::StatusOr<Reply> aligned = Ask(OrderSensitive(route));
    for (const int shift : {1, 2, 7}) {
      route.offset = shift;
      Request request = OrderSensitive(route);
      request.misalignment = shift - 1;
      EXPECT_TRUE(SameBits(aligned, Ask(request))) << "offset " << shift;
    }
  }
}

// A dense tensor that starts `offset` elements into its buffer.
Request SumAndArgmax(DType type, const Shape& shape, const Shape& axes, int64_t offset = 0) {
  Random random(Seed());
  const Tensor x =
      MakeTensor(type, {shape, DenseStrides(shape, Order::kRowMajor), offset}, [&](int64_t) {
        const Real scale = IsFloat(type) ? std::exp2(random.Uniform(-30, 30)) : 255;
        return scale * random.Uniform(0, 1);
      });
  return MakeRequest({x}, {{.op = "sum", .out_dtype = kF64}, {.op = "argmax"}}, axes);
}

// A GPU reads these through shared memory. The last batch of each is only partly full.
TEST(DenseLayouts, ManyShortRows) {
  EXPECT_OK(Agrees(SumAndArgmax(kF32, {20'011, 3}, {1})));
  EXPECT_OK(Agrees(SumAndArgmax(kF32, {4099, 16}, {1})));
  for (const int64_t length : {17, 135}) EXPECT_OK(Agrees(SumAndArgmax(kU8, {4099, length}, {1})));
}

TEST(DenseLayouts, ShortRowsAgainstOneRow) {
  Request request = SumAndArgmax(kBF16, {4099, 32}, {1}, /*offset=*/3);
  request.inputs.push_back(MakeTensor(kBF16, {{32}}, [](int64_t k) { return k - 9; }));
  request.spec.reductions = Ops({"dot"});
  EXPECT_OK(Agrees(request));
}

TEST(DenseLayouts, SmallInnerBlocks) {
  EXPECT_OK(Agrees(SumAndArgmax(kF32, {4099, 2, 3}, {1})));
  EXPECT_OK(Agrees(SumAndArgmax(kF32, {4099, 3, 17}, {1})));
}

TEST(DenseLayouts, NeitherTheAddressNorPacingChangesABit) {
  Metrics metrics;
  std::optional<Engine> paced;
  if (OnCuda()) paced.emplace(OpenGpuThatPacesEverything(), metrics);
  for (const auto& [shape, axes] :
       {std::pair<Shape, Shape>{{9001, 21}, {1}}, {{119, 35, 7, 7}, {0, 2, 3}}}) {
    const Request request = SumAndArgmax(kF32, shape, axes);
    const absl::StatusOr<Reply> usual = Ask(request);
    EXPECT_OK(Judge(usual, request));
    EXPECT_TRUE(SameBits(usual, Ask(SumAndArgmax(kF32, shape, axes, /*offset=*/3))));
    if (paced) {
      EXPECT_TRUE(SameBits(usual, Ask(request, *paced)));
    }
  }
}

// Small integers add up exactly in any order, so a difference can only come from state that two
// reductions share wrongly.
TEST(SameBits, FusedOrSeparate) {
  const std::vector<Reduction> reductions = {
      {.op = "sum"},
      {.op = "sum", .initial = 7},
      {.op = "sum", .where = "x > c", .params = {{"c", 1}}},
      {.op = "sum", .where = "x > c", .params = {{"c", -2}}},
      {.op = "mean", .skip_nan = true},
      {.op = "mean", .map = "x * x", .skip_nan = true, .out_dtype = kF64},
      {.op = "argmax"},
      {.op = "argmax", .ties = Ties::kLast},
  };
  Random random(Seed());
  const Route route = Routes()[1];
  const Tensor x = route.Fill(kF32, [&](int64_t output, int64_t index) {
    return output == index && output % 2 == 0 ? kNaN : random.Between(-3, 3);
  });
  const Request fused = route.Reduce({x}, reductions);
  EXPECT_OK(Agrees(fused));
  ASSERT_OK_AND_ASSIGN(const Reply together, Ask(fused));
  for (size_t k = 0; k < reductions.size(); ++k) {
    EXPECT_TRUE(SameBits(Ask(route.Reduce({x}, {reductions[k]})), Reply{{together.results[k]}}));
  }
}

TEST(Reference, RejectsAnAnswerThatIsSlightlyWrong) {
  const auto judge = [](const char* op, const std::vector<Real>& values, const Tensor& answer) {
    const Request request = MakeRequest({Vector(kF32, values)}, Ops({op}));
    return reference::Compare({{{op, answer}}},
                              reference::Reduce(request.inputs, request.spec).value());
  };
  const auto rejects = [](const absl::Status& status, const char* words) {
    return Fails(status, absl::StatusCode::kUnknown, words);
  };
  EXPECT_OK(judge("sum", {1, 2}, Dense(kF32, {}, {3})));
  EXPECT_TRUE(rejects(judge("sum", {1, 2}, Dense(kF32, {}, {3 + 0x1p-22})), "wanted 3"));
  EXPECT_TRUE(rejects(judge("sum", {1, 2}, Dense(kF32, {}, {kNaN})), "wanted 3"));
  EXPECT_TRUE(rejects(judge("sum", {1, 2}, Dense(kF64, {}, {3})), "wanted sum f32"));
  EXPECT_TRUE(rejects(judge("sum", {1, 2}, Dense(kF32, {1}, {3})), "wanted sum f32()"));
  EXPECT_TRUE(rejects(judge("max", {-0.0, 0}, Dense(kF32, {}, {-0.0})), "got -0"));
  EXPECT_TRUE(rejects(judge("max", {kNaN}, Dense(kF32, {}, {kNaN})), "not canonical"));
}

}  // namespace
}  // namespace warpfold::test
