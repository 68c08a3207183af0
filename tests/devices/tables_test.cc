// topk, argtopk and histogram.

#include <algorithm>
#include <array>
#include <cmath>

#include "server/device/device.h"
#include "tests/devices/data_fixture.h"
#include "tests/devices/random_request.h"
#include "tests/devices/roads.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using enum DType;
using testing::ElementsAre;

std::vector<Reduction> Selections(int64_t k, bool smallest = false) {
  return {{.op = "topk", .k = k, .smallest = smallest},
          {.op = "argtopk", .k = k, .smallest = smallest}};
}

TEST(Selection, TiesGoToTheLowestIndexAndNanIsAboveEveryNumber) {
  const Tensor x = Vector(kF32, {3, -0.0, kNaN, 8, 0, 8, kInf});
  EXPECT_OK(BothGive(MakeRequest({x}, Selections(9)),
                     {{kF32, {kNaN, kInf, 8, 8, 3, -0.0, 0, -kInf, -kInf}},
                      {kI64, {2, 6, 3, 5, 0, 1, 4, -1, -1}}}));
  EXPECT_OK(
      BothGive(MakeRequest({x}, Selections(8, /*smallest=*/true)),
               {{kF32, {-0.0, 0, 3, 8, 8, kInf, kNaN, kInf}}, {kI64, {1, 4, 0, 3, 5, 6, 2, -1}}}));
}

TEST(Selection, TheLowestValueIsNotMistakenForPadding) {
  EXPECT_OK(BothGive(MakeRequest({Vector(kU64, {0, 0x1p64L - 1, 0x1p64L - 2})}, Selections(4)),
                     {{kU64, {0x1p64L - 1, 0x1p64L - 2, 0, 0}}, {kI64, {1, 2, 0, -1}}}));
}

// In rising data every element beats all before it, and in constant data all are tied.
TEST(Selection, LongRowsAgreeInAnyOrder) {
  constexpr int64_t kLength = 140'001;
  Random random(Seed());
  const std::vector<std::function<Complex(int64_t)>> orders = {
      [](int64_t k) { return k; }, [](int64_t) { return 7; }, [](int64_t) { return kNaN; },
      [&](int64_t) { return random.Between(0, 9999); }};
  for (const auto& order : orders) {
    const Tensor x = MakeTensor(kF32, {{OnSimulator() ? kLength / 8 : kLength}}, order);
    for (const int64_t k : {10, 1024}) EXPECT_OK(Agrees(MakeRequest({x}, Selections(k))));
  }
}

// The lengths and each k give tiles of every size, whole and partial, in one block and in several.
TEST(Selection, TilesOfRowsAndColumnsAgreeOnAnyData) {
  Random random(Seed());
  const std::array<std::pair<Shape, int64_t>, 6> shapes = {
      {{{5, 1003}, 1}, {{70, 67}, 1}, {{9, 5}, 1}, {{1301, 19}, 0}, {{70, 35}, 0}, {{2000, 3}, 0}}};
  for (int round = 0; round < (OnSimulator() ? 2 : 30); ++round) {
    const auto& [shape, axis] = shapes[round % shapes.size()];
    const DType type = random.Pick({kF32, kF32, kBF16, kU8, kI64});
    std::vector<Reduction> reductions = Selections(random.Pick({1, 3, 40}), random.OneIn(2));
    if (random.OneIn(3)) reductions[0].where = reductions[1].where = "x > 0";
    for (const Flavor flavor :
         {Flavor::kSmooth, Flavor::kTied, Flavor::kSparse, Flavor::kSpecial}) {
      const Tensor x =
          MakeTensor(type, {shape}, [&](int64_t) { return random.Element(type, flavor, 40); });
      ASSERT_OK(Agrees(MakeRequest({x}, reductions, Shape{axis})));
      if (OnSimulator()) break;
    }
  }
}

// Memory order is not index order here, so a tie that is read later can win.
TEST(Selection, TiesInATransposedMatrixGoToTheLowestIndex) {
  const Tensor x = MakeTensor(kF32, {{300, 7}, {1, 300}}, [](int64_t k) { return k % 5 == 4; });
  EXPECT_OK(Gives(MakeRequest({x}, Selections(3)), {{kF32, {1, 1, 1}}, {kI64, {4, 9, 14}}}));
}

TEST(Histogram, ValuesAtAndBesideEachEdgeAgreeInRowsAndColumns) {
  Random random(Seed());
  for (int round = 0; round < (OnSimulator() ? 2 : 24); ++round) {
    const int64_t bins = random.Between(1, 40);
    const auto low = static_cast<double>(random.Uniform(-3, 1));
    const auto step = static_cast<double>(random.Uniform(0.01, 2));
    const DType type = round % 4 < 2 ? kF32 : kF64;
    const Tensor x = MakeTensor(type, {{70, round % 3 == 0 ? 11 : 27}}, [&](int64_t) -> Real {
      if (random.OneIn(50)) return random.Pick({kNaN, kInf, -kInf});
      const double edge = static_cast<double>(random.Between(-1, bins + 1)) * step + low;
      const float way = random.Pick({-INFINITY, INFINITY});
      if (random.OneIn(2)) return edge;
      return type == kF32 ? std::nextafter(static_cast<float>(edge), way)
                          : std::nextafter(edge, double{way});
    });
    const Reduction even = {.op = "histogram",
                            .where = "x != c",
                            .params = {{"c", double{static_cast<float>(low)}}},
                            .bins = bins,
                            .range = {low, static_cast<double>(bins) * step + low}};
    ASSERT_OK(Agrees(MakeRequest({x}, {even}, Shape{round % 2})));
  }
}

// Few distinct values give many ties. The rest are zeros of both signs, infinities and NaN.
Tensor Tied(DType type, const Layout& layout, Random& random) {
  const std::vector<Real> odd = {0, -0.0, kInf, -kInf, kNaN};
  return MakeTensor(type, layout, [&](int64_t) -> Real {
    if (IsFloat(type) && random.Between(0, 299) == 0) return random.Pick(odd);
    return random.Between(IsFloat(type) || IsSigned(type) ? -99 : 0, 99);
  });
}

// On a GPU these take teams of every size, along rows and down columns, with packs that are whole
// and that overlap.
TEST(Tables, RowsAndColumnsOfEveryLengthAgree) {
  Random random(Seed());
  for (const Shape& shape : {Shape{300, 7}, {67, 65}, {9, 1001}, {2, 20'001}, {2051, 5}}) {
    const Tensor x = Tied(kF32, {shape}, random);
    for (const int64_t axis : {0, 1}) {
      for (const int64_t k : {1, 6, 150}) {
        if (k * *ElementCount(shape) / shape[axis] > 50'000) continue;
        std::vector<Reduction> reductions = Selections(k, /*smallest=*/axis == 0);
        reductions.push_back({.op = "histogram", .bins = k, .range = {-64, 64}});
        EXPECT_OK(Agrees(MakeRequest({x}, reductions, Shape{axis})));
      }
    }
  }
}

TEST(Tables, SegmentsAndGroupsOfWideRowsAgree) {
  Random random(Seed());
  const Request whole = MakeRequest(
      {Tied(kF32, {{700, 9}}, random)},
      {{.op = "argtopk", .k = 3}, {.op = "histogram", .bins = 8, .range = {-64, 64}}}, Shape{0});
  Request segmented = whole;
  segmented.segments = Vector(kI64, {1, 2, 2, 7, 40, 700});
  EXPECT_OK(Agrees(segmented));
  Request grouped = whole;
  grouped.groups = MakeTensor(kI64, {{700}}, [&](int64_t) { return random.Between(0, 4); });
  grouped.num_groups = 6;
  EXPECT_OK(Agrees(grouped));
}

// The axes lie in memory in another order than they count in.
TEST(Selection, TiesOverSeveralAxesGoToTheLowestIndex) {
  Random random(Seed());
  const Tensor x = Tied(kI16, {{41, 3, 150}, {1, 41, 123}}, random);
  EXPECT_OK(Agrees(MakeRequest({x}, Selections(40, /*smallest=*/true), Shape{0, 2})));
}

TEST(Tables, AZeroFromAMapIsNotFilteredOut) {
  const Tensor x = Vector(kU8, {1, 9, 2});
  const Request request =
      MakeRequest({x}, {{.op = "argtopk", .map = "x > 5 ? u64(x) : 0", .k = 3},
                        {.op = "histogram", .map = "x > 5 ? f64(x) : 0", .edges = {0, 10}}});
  EXPECT_OK(Gives(request, {{kI64, {1, 0, 2}}, {kI64, {3, 0, 0, 0}}}));
}

// A GPU guesses a bin in f32. That must not show at an edge, or at the values on either side of it.
TEST(Histogram, ValuesNextToEachEdgeFallInTheirOwnBins) {
  constexpr int64_t kBins = 96;
  for (const DType type : {kF32, kF64, kI32}) {
    for (const auto& range : std::vector<std::vector<double>>{
             {-6, 6}, {-0.7, 333.1}, {-0.5, 95.5}, {2e9, 2e9 + 49152}, {-1e-30, 1e-38}}) {
      const Tensor x = MakeTensor(type, {{3 * (kBins + 1)}}, [&](int64_t k) -> Real {
        const int64_t number = k / 3;
        const double edge =
            range[0] + static_cast<double>(number) * ((range[1] - range[0]) / kBins);
        const int side = static_cast<int>(k % 3) - 1;
        if (type == kI32) return std::round(edge) + side;
        const float toward = side < 0 ? -INFINITY : INFINITY;
        if (type == kF64) return side == 0 ? edge : std::nextafter(edge, double{toward});
        return side == 0 ? static_cast<float>(edge)
                         : std::nextafter(static_cast<float>(edge), toward);
      });
      EXPECT_OK(Agrees(MakeRequest({x}, {{.op = "histogram", .bins = kBins, .range = range}})));
    }
  }
}

// The CPU finds the bins of these types in f32, though their edges have other types.
TEST(Histogram, EveryValueOfASmallTypeFallsInItsOwnBin) {
  if (OnSimulator()) GTEST_SKIP() << "too slow";
  for (const DType type : {kBF16, kF16, kI16}) {
    Tensor x = {type, {{1 << 16}}};
    for (int bits = 0; bits < 1 << 16; ++bits) {
      x.bytes += {static_cast<char>(bits), static_cast<char>(bits >> 8)};
    }
    for (const std::vector<double>& range : {std::vector{-3.0, 3.0}, {0.1, 1000.7}, {-1, 1e4}}) {
      EXPECT_OK(Agrees(MakeRequest({x}, {{.op = "histogram", .bins = 100, .range = range}})));
    }
  }
}

TEST(Histogram, LongRowsOfSignedBytesAgree) {
  Random random(Seed());
  const Tensor x = MakeTensor(kI8, {{3, 5003}}, [&](int64_t) { return random.Between(-128, 127); });
  const Reduction histogram = {.op = "histogram", .edges = {-100.5, -3, 0, 77}};
  const Reduction mapped = {
      .op = "histogram", .map = "x * x", .where = "x > 0", .bins = 7, .range = {0, 9000}};
  EXPECT_OK(Agrees(MakeRequest({x}, {histogram, mapped}, Shape{1})));
}

TEST(Histogram, BinsHoldTheirLowerEdgeAndTheLastItsUpperToo) {
  const Tensor x = Vector(kF32, {-1, 0, 0.5, 1, 1, 2, 4, 4.5, kInf, kNaN, 0.1F});
  EXPECT_OK(
      Table({x}, {{{.op = "histogram", .edges = {0, 1, 1, 4}}, {kI64, {3, 0, 4, 1, 2, 1}}},
                  {{.op = "histogram", .edges = {-INFINITY, 0, INFINITY}}, {kI64, {1, 9, 0, 0, 1}}},
                  {{.op = "histogram", .skip_nan = true, .bins = 2, .range = {0, 4}},
                   {kI64, {5, 2, 1, 2, 0}}}}));
}

// f32(0.7) is below 0.7, and yet NumPy counts it from that edge on.
TEST(Histogram, EvenEdgesAreRoundedToTheElementsType) {
  const Reduction even = {.op = "histogram", .bins = 1, .range = {0.7, 1}};
  EXPECT_OK(Table({Vector(kF32, {0.7F})},
                  {{even, {kI64, {1, 0, 0, 0}}},
                   {{.op = "histogram", .edges = {0.7, 1}}, {kI64, {0, 1, 0, 0}}}}));
  const Reduction point = {.op = "histogram", .bins = 2, .range = {3, 3}};
  EXPECT_OK(Gives(MakeRequest({Vector(kF32, {2.5, 3, 4})}, {point}), {{kI64, {1, 1, 0, 1, 0}}}));
}

TEST(Histogram, LongRowsAndManyBinsAgree) {
  Random random(Seed());
  const Tensor x = MakeTensor(kF32, {{OnSimulator() ? 9001 : 140'001}},
                              [&](int64_t) { return random.Uniform(-1, 1); });
  EXPECT_OK(Agrees(MakeRequest({x}, {{.op = "histogram", .bins = 7, .range = {-0.9, 0.8}}})));
  const Tensor few = MakeTensor(kF32, {{600}}, [&](int64_t) { return random.Uniform(-1, 1); });
  EXPECT_OK(Agrees(MakeRequest({few}, {{.op = "histogram", .bins = 9000, .range = {-1, 1}}})));
}

TEST(Histogram, NoF64LiesBetweenTwoIntegerEdgesThatItCannotTellApart) {
  constexpr int64_t kLarge = int64_t{1} << 60;
  const Reduction between = {.op = "histogram", .exact_edges = {kLarge + 1, kLarge + 2}};
  EXPECT_OK(Gives(MakeRequest({Vector(kF64, {0, 1e30})}, {between}), {{kI64, {0, 1, 1, 0}}}));
}

TEST(Histogram, AnEdgeBeyondTheElementsTypeIsNotInfinite) {
  const Reduction wide = {.op = "histogram", .bins = 2, .range = {-2e5, 2e5}};
  EXPECT_OK(
      Gives(MakeRequest({Vector(kF16, {-kInf, -1, 1, kInf})}, {wide}), {{kI64, {1, 1, 1, 1, 0}}}));
}

TEST(Tables, ReversedOutputsKeepTheirPlaces) {
  Tensor x = Dense(kF32, {3, 2}, {1, 2, 4, 3, 5, 6});
  x.layout = {{3, 2}, {-2, 1}, 4};
  const Request request =
      MakeRequest({x}, {{.op = "topk", .k = 2}, {.op = "histogram", .edges = {2, 4}}}, Shape{1});
  EXPECT_OK(BothGive(request,
                     {{kF32, {6, 5, 4, 3, 2, 1}}, {kI64, {0, 0, 2, 0, 2, 0, 0, 0, 1, 1, 0, 0}}}));
}

// The filter drops the map, whose values would be too many for a kernel.
TEST(Histogram, AMapThatIsNeverReadDoesNotCount) {
  Reduction unread = {
      .op = "histogram", .map = "x", .where = "false", .params = {{"c", 1.0}}, .edges = {0, 1}};
  for (int k = 0; k < 280; ++k) {
    absl::StrAppend(&unread.map, k % 10 == 0 ? "+(" : "+", "x*(c+", k, ")", k % 10 == 9 ? ")" : "");
  }
  const absl::StatusOr<Reply> reply = Ask(MakeRequest({Vector(kF32, {1})}, {unread}));
  EXPECT_THAT(Numbers(reply), ElementsAre(0, 0, 0, 0));
}

TEST(Tables, LegsOfAPacedKernelChangeNothing) {
  if (!OnCuda()) GTEST_SKIP() << "only a GPU runs a task in legs";
  Metrics metrics;
  Engine paced(OpenGpuThatPacesEverything(), metrics);
  Random random(Seed());
  const Tensor x = MakeTensor(kF32, {{2, 9001}}, [&](int64_t) { return random.Between(0, 999); });
  Request request = MakeRequest(
      {x}, {{.op = "argtopk", .k = 5}, {.op = "histogram", .bins = 9, .range = {0, 900}}},
      Shape{1});
  EXPECT_OK(Judge(Ask(request, paced), request));
  request.segments = Vector(kI64, {1, 5, 2000, 9000});
  EXPECT_OK(Judge(Ask(request, paced), request));
}

TEST(Tables, RefusalsNameTheOption) {
  const auto ask = [](Reduction reduction, const Shape& shape = {2}) {
    return Ask(MakeRequest({MakeTensor(kF32, {shape}, [](int64_t) { return 1; })},
                           {std::move(reduction)}, Shape()));
  };
  EXPECT_TRUE(IsInvalid(ask({.op = "topk"}), "topk needs k"));
  EXPECT_TRUE(IsInvalid(ask({.op = "argtopk", .k = 65537}), "k is 65537"));
  EXPECT_TRUE(IsInvalid(ask({.op = "topk", .k = 0}), "k is 0"));
  EXPECT_TRUE(IsInvalid(ask({.op = "topk", .k = 1}, Shape(32, 1)), "rank 33"));
  EXPECT_TRUE(IsInvalid(ask({.op = "max", .smallest = true}), "max does not take smallest"));
  EXPECT_TRUE(IsInvalid(ask({.op = "topk", .k = 1, .bins = 2}), "topk does not take bins"));
  EXPECT_TRUE(IsInvalid(ask({.op = "histogram", .bins = 2}), "either edges, or bins and range"));
  EXPECT_TRUE(IsInvalid(ask({.op = "histogram", .edges = {0, 1}, .bins = 2}), "either edges"));
  EXPECT_TRUE(IsInvalid(ask({.op = "histogram", .edges = {1}}), "a bin needs two"));
  EXPECT_TRUE(IsInvalid(ask({.op = "histogram", .edges = {0, 2, 1}}), "edges[2] is 1"));
  EXPECT_TRUE(IsInvalid(ask({.op = "histogram", .edges = {0, NAN}}), "edges[1] is nan"));
  EXPECT_TRUE(IsInvalid(ask({.op = "histogram", .bins = 0, .range = {0, 1}}), "bins is 0"));
  EXPECT_TRUE(IsInvalid(ask({.op = "histogram", .bins = 1, .range = {0, INFINITY}}), "finite"));
  EXPECT_TRUE(IsInvalid(ask({.op = "histogram", .bins = 9, .range = {1e8, 1e8 + 8}}),
                        "f32 cannot tell 9 bins"));
  EXPECT_EQ(ask({.op = "histogram", .bins = INT64_MAX, .range = {0, 1}}).status().code(),
            absl::StatusCode::kResourceExhausted);
}

TEST(DataTables, RandomRequestsAgreeWithTheReferenceOnEveryRoad) {
  const int rounds = RandomCases() / (OnSimulator() ? 13 : 4);
  for (uint64_t seed = Seed(); seed < Seed() + rounds; ++seed) {
    Random random(seed);
    Request request = RandomRequest(random);
    while (std::ranges::any_of(request.inputs, IsComplex, &Tensor::dtype) ||
           *ElementCount(ShapeOf(request)) > (OnSimulator() ? 300 : 20'000)) {
      request = RandomRequest(random);
    }
    request.spec.tuning = {};
    for (size_t k = 0; Reduction & reduction : request.spec.reductions) {
      if (k++ != 1) reduction = AsTable(random, reduction);
    }
    Refill(random, random.Pick(kAllFlavors), request);
    ASSERT_OK(AgreesOnEveryRoad(random, request)) << "WARPFOLD_TEST_SEED=" << seed;
  }
}

TEST(DataTables, ARunningStateKeepsTheBestAndTheCountsOfAllItsBatches) {
  Engine& engine = SharedDataEngine().engine;
  const ReduceSpec spec = {
      {{.op = "argtopk", .k = 2}, {.op = "histogram", .edges = {0, 5, 10}}, {.op = "sum"}}};
  const auto add = [&](const std::vector<Real>& values, bool reset) {
    const Tensor x = Vector(kF32, values);
    return Numbers(
        engine.Reduce({.inputs = {x.view()}, .spec = spec, .running = {{"best", reset}}}));
  };
  EXPECT_THAT(add({4}, false), ElementsAre(0, -1, 1, 0, 0, 0, 0, 4));
  EXPECT_THAT(add({1, 11, 4}, true), ElementsAre(2, 0, 3, 0, 0, 1, 0, 20));
  EXPECT_THAT(add({6}, false), ElementsAre(0, -1, 0, 1, 0, 0, 0, 6));
}

TEST(Selection, AParamOfMinusZeroIsNotOneOfZero) {
  const auto with = [](const char* op, double t) {
    return Reduction{.op = op, .map = "copysign(x, t)", .params = {{"t", t}}, .k = 1};
  };
  EXPECT_OK(
      Gives(MakeRequest({Vector(kF32, {2, 1, 3})}, {with("topk", 0.0), with("argtopk", -0.0)}),
            {{kF32, {3}}, {kI64, {1}}}));
}

}  // namespace
}  // namespace warpfold::test
