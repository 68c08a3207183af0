// Inputs that other reduction libraries have got wrong, each alone and in every kernel strategy.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "tests/devices/fixture.h"
#include "tests/devices/random.h"
#include "tests/devices/routes.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using enum DType;

std::vector<Route> AllRoutes() {
  std::vector<Route> routes = Routes();
  for (const Route& route : LongRoutes()) routes.push_back(route);
  return routes;
}

struct EdgeCase {
  DType type;
  std::vector<Real> values;
  std::optional<Real> filler;  // Changes no answer. Without one, the values repeat instead.
  std::vector<std::string> ops;
  std::vector<Answer> answers;  // The index of an arg operation counts in `values`.
};

// Where value k of n lies in the slice of an output: in order, and differently for each output.
int64_t Place(const Route& route, int64_t output, int64_t k, int64_t n) {
  const int64_t gap = output % 2 == 0 ? route.length / n : 1;
  const int64_t slack = route.length - 1 - (n - 1) * gap;
  return slack - (output / 2 * 5) % (slack + 1) + k * gap;
}

std::vector<Tensor> InputsFor(const EdgeCase& edge, const Tensor& x) {
  return std::vector<Tensor>(edge.ops[0] == "dot" ? 2 : 1, x);
}

absl::Status HoldsAlong(Route route, const EdgeCase& edge) {
  const int64_t n = std::ssize(edge.values);
  route.length = std::max(route.length, n + 1);
  if (!edge.filler) route.length -= route.length % n;
  std::vector<Real> slice;
  const Tensor x = route.Fill(edge.type, [&](int64_t output, int64_t index) {
    if (!edge.filler) return edge.values[index % n];
    if (index == 0) {
      slice.assign(route.length, *edge.filler);
      for (int64_t k = 0; k < n; ++k) slice[Place(route, output, k, n)] = edge.values[k];
    }
    return slice[index];
  });
  std::vector<Answer> answers = edge.answers;
  for (size_t k = 0; k < answers.size(); ++k) {
    const Real alone = answers[k].values[0];
    const bool moves = edge.filler && edge.ops[k].starts_with("arg");
    answers[k].values = route.Each([&](int64_t output) {
      return moves ? Place(route, output, static_cast<int64_t>(alone), n) : alone;
    });
  }
  return Gives(route.Reduce(InputsFor(edge, x), Ops(edge.ops)), answers);
}

absl::Status Holds(const EdgeCase& edge) {
  const Tensor alone = Vector(edge.type, edge.values);
  WF_RETURN_IF_ERROR(BothGive(MakeRequest(InputsFor(edge, alone), Ops(edge.ops)), edge.answers));
  for (const Route& route : AllRoutes()) {
    if (route.strategy == "short_rows" && edge.values.size() >= 16) continue;
    WF_RETURN_IF_ERROR(HoldsAlong(route, edge));
  }
  return absl::OkStatus();
}

// These share their kernels.
absl::Status ExtremesAre(const std::vector<Real>& values, std::optional<Real> filler, Real max,
                         Real argmax, Real min) {
  return Holds({kF32,
                values,
                filler,
                {"max", "argmax", "min"},
                {{kF32, {max}}, {kI64, {argmax}}, {kF32, {min}}}});
}

TEST(EdgeCases, NaNIsNotDropped) { EXPECT_OK(ExtremesAre({4, 9, kNaN, 1}, 5, kNaN, 2, kNaN)); }

TEST(EdgeCases, TheFirstOfSeveralNaNsWins) {
  EXPECT_OK(ExtremesAre({kInf, kNaN, 1, kNaN}, 5, kNaN, 1, kNaN));
}

TEST(EdgeCases, TiesGoToTheLowestIndex) { EXPECT_OK(ExtremesAre({3, 8, 8, 1, 8}, 2, 8, 1, 1)); }

TEST(EdgeCases, TheIdentityOfMaxIsNotFinite) {
  EXPECT_OK(ExtremesAre({-kInf, -kInf, -kInf}, {}, -kInf, 0, -kInf));
  EXPECT_OK(ExtremesAre({kInf, kInf, kInf}, {}, kInf, 0, kInf));
}

TEST(EdgeCases, TheIdentityOfMaxIsNotZero) {
  EXPECT_OK(ExtremesAre({-7, -2.5, -4}, -5, -2.5, 1, -7));
}

TEST(EdgeCases, NegativeZeroIsBelowPositiveZeroInEitherOrder) {
  EXPECT_OK(ExtremesAre({-0.0, 0.0}, {}, 0.0, 0, -0.0));
  EXPECT_OK(ExtremesAre({0.0, -0.0}, {}, 0.0, 0, -0.0));
  EXPECT_OK(ExtremesAre({-0.0, -0.0}, {}, -0.0, 0, -0.0));
}

TEST(EdgeCases, NothingOutsideAViewIsRead) {
  Tensor x = Vector(kF32, {99, 1, 2, 99});
  x.layout = {{2}, {1}, 1};
  EXPECT_OK(BothGive(MakeRequest({x}, Ops({"max"})), {{kF32, {2}}}));
  EXPECT_OK(ExtremesAre({1, 2}, 1, 2, 1, 1));
}

TEST(EdgeCases, ASumDoesNotStall) {
  const Tensor columns = Dense(kF32, {5, 2}, {0x1p24, 0x1p24, 1, 1, 1, 1, 1, 1, 1, 1});
  EXPECT_OK(
      BothGive(MakeRequest({columns}, Ops({"sum"}), Shape{0}), {{kF32, {16777220, 16777220}}}));
  EXPECT_OK(Holds({kF32, {0x1p24, 1, 1, 1, 1}, 0, {"sum"}, {{kF32, {16777220}}}}));
}

TEST(EdgeCases, ADotDoesNotStall) {
  // The shorter vector fits a short row.
  for (const int ones : {1024, 8}) {
    std::vector<Real> values(1 + ones, 1);
    values[0] = 4096;
    EXPECT_OK(Holds({kF32, values, 0, {"dot"}, {{kF32, {0x1p24L + ones}}}}));
  }
}

TEST(EdgeCases, PartialResultsAreWiderThanF16) {
  EXPECT_OK(Holds({kF16, {40000, 48000}, {}, {"mean"}, {{kF16, {44000}}}}));
  EXPECT_OK(Holds({kF16, {60000, 60000, -60000}, 0, {"sum"}, {{kF16, {60000}}}}));
}

TEST(EdgeCases, SquaresNeitherOverflowNorVanishInNorm2) {
  EXPECT_OK(Holds({kF16, {500, 1200}, 0, {"norm2"}, {{kF16, {1300}}}}));
  EXPECT_OK(Holds({kF64, {3e180, 4e180}, 0, {"norm2"}, {{kF64, {5e180}, 2}}}));
  EXPECT_OK(Holds({kF64, {3e-180, 4e-180}, 0, {"norm2"}, {{kF64, {5e-180}, 2}}}));
}

TEST(EdgeCases, LogSumExpNeverSubtractsInfinityFromItself) {
  const Tensor rows = Dense(kF32, {2, 2}, {-kInf, -kInf, -kInf, 3});
  EXPECT_OK(BothGive(MakeRequest({rows}, Ops({"logsumexp"}), Shape{1}), {{kF32, {-kInf, 3}}}));
  EXPECT_OK(Holds({kF32, {-kInf, -kInf}, -kInf, {"logsumexp"}, {{kF32, {-kInf}}}}));
  EXPECT_OK(Holds({kF32, {-kInf, 3}, -kInf, {"logsumexp"}, {{kF32, {3}}}}));
  EXPECT_OK(Holds({kF32, {kInf, 3, kInf}, 0, {"logsumexp"}, {{kF32, {kInf}}}}));
}

TEST(EdgeCases, VarianceSurvivesALargeMean) {
  const std::vector<Real> values = {1e10 + 1, 1e10 + 2, 1e10 + 3, 1e10 + 6};
  EXPECT_OK(BothGive(MakeRequest({Vector(kF64, values)}, Ops({"var"})), {{kF64, {3.5}, 2}}));
  // No filler leaves a variance as it is, and thousands of repeats round more often than four
  // values do, so these are held to the documented bound.
  for (const Route& route : AllRoutes()) {
    const Tensor x = route.Fill(kF64, [&](int64_t, int64_t index) { return values[index % 4]; });
    EXPECT_OK(Agrees(route.Reduce({x}, Ops({"var"}))));
  }
}

TEST(EdgeCases, AnInfiniteMeanStaysInfiniteBesideAVariance) {
  EXPECT_OK(Holds({kF32, {1, kInf, 2}, 0, {"mean", "var"}, {{kF32, {kInf}}, {kF32, {kNaN}}}}));
}

TEST(EdgeCases, I32DoesNotWrap) {
  EXPECT_OK(Holds({kI32, {2e9, 2e9}, {}, {"mean"}, {{kF64, {2e9}}}}));
  EXPECT_OK(Holds({kI32, {50000, 50000}, 0, {"dot"}, {{kI64, {5e9}}}}));
}

TEST(EdgeCases, IndicesPass2To31) {
  if (OnSimulator()) GTEST_SKIP() << "the simulator would take many minutes";
  constexpr int64_t kLength = (int64_t{1} << 31) + 8;
  Request request = MakeRequest({}, Ops({"argmax", "count_zero"}));
  request.inputs.push_back({kU8, {{kLength}}, std::string(kLength, '\0')});
  request.inputs[0].bytes.back() = 1;
  EXPECT_OK(Gives(request, {{kI64, {2147483655}}, {kI64, {2147483655}}}));
}

TEST(EdgeCases, PositionsPass2To31) {
  if (OnSimulator()) GTEST_SKIP() << "the simulator would take minutes to move 2 GiB";
  constexpr int64_t kStride = (int64_t{1} << 31) + 16;
  Request request = MakeRequest({}, Ops({"sum", "argmax"}));
  request.inputs.push_back({kU8, {{2, 48}, {kStride, 1}}, std::string(kStride + 48, '\1')});
  request.inputs[0].bytes[kStride + 40] = 9;
  EXPECT_OK(Gives(request, {{kU64, {104}}, {kI64, {88}}}));
}

TEST(EdgeCases, MaxNeedsElementsButNotOutputs) {
  Request request = MakeRequest({Dense(kF32, {0, 3}, {})}, Ops({"max"}));
  for (const Route& route : Routes()) {
    request.spec.tuning = route.tuning;
    request.spec.axes = {1};
    EXPECT_OK(BothGive(request, {{kF32, {}}}));
    request.spec.axes = {0};
    EXPECT_TRUE(IsInvalid(Ask(request), "empty"));
  }
}

// Sequences whose rounding errors pile up rather than cancel. `t` runs from 0 to 1 along a slice.
struct HardSequence {
  const char* name;
  Real (*value)(DType type, int64_t index, Real t);
};

constexpr HardSequence kHardSequences[] = {
    {"tenths", [](DType, int64_t, Real) { return 0.1L; }},
    {"one giant, then dwarfs",
     [](DType, int64_t index, Real t) { return index == 0 ? 60000 : 0.001L + t / 1000; }},
    {"giants that cancel",
     [](DType, int64_t index, Real t) {
       return index % 3 == 0 ? t : index % 3 == 1 ? 3e4L : -3e4L;
     }},
    {"a rising ramp", [](DType, int64_t, Real t) { return 3 * t; }},
    {"ripples on a large mean",
     [](DType type, int64_t index, Real) {
       return 1000 + (index * index % 7) * reference::Ulp(type, 1000);
     }},
};

TEST(Accuracy, LongIllConditionedSlicesStayWithinTheBounds) {
  // f64 results show the error that rounding to a narrow type would hide.
  std::vector<Reduction> reductions = Ops({"sum", "mean", "dot", "var", "norm2", "logsumexp"});
  for (Reduction& reduction : reductions) reduction.out_dtype = kF64;
  for (const DType type : {kF16, kF32, kF64}) {
    for (const Route& route : LongRoutes()) {
      for (const HardSequence& sequence : kHardSequences) {
        const Tensor x = route.Fill(type, [&](int64_t, int64_t index) {
          return sequence.value(type, index, static_cast<Real>(index) / route.length);
        });
        EXPECT_OK(Agrees(route.Reduce({x, x}, reductions))) << sequence.name;
      }
    }
  }
}

// A stride of zero makes these long without making them large.
TEST(Accuracy, DoesNotDependOnLength) {
  const int64_t repeats = int64_t{1} << (OnSimulator() ? 10 : 17);
  for (const DType type : {kBF16, kF32, kF64}) {
    const Real tenth = reference::Convert(type, 0.1L);
    Tensor x = Vector(type, std::vector<Real>(1000, tenth));
    x.layout = {{repeats, 1000}, {0, 1}};
    // 450 units in the last place of f64 are at most 1e-13 of a value.
    const int ulps = type == kF64 ? 450 : 0;
    EXPECT_OK(Gives(MakeRequest({x}, Ops({"sum", "mean"})),
                    {{type, {tenth * 1000 * repeats}, ulps}, {type, {tenth}, ulps}}));
  }
}

TEST(Accuracy, ConstantDataHasAVarianceOfExactlyZero) {
  for (const Route& route : AllRoutes()) {
    for (const Real constant : {0.1L, -1e10L / 3, 1e300L, 1e-300L}) {
      const Tensor x =
          route.Fill(kF64, [&](int64_t output, int64_t) { return constant * (output + 1); });
      EXPECT_OK(
          Gives(route.Reduce({x}, Ops({"var"})), {{kF64, std::vector<Real>(route.outputs, 0)}}));
    }
  }
}

TEST(Accuracy, NoIntermediateOverflowsWhereThatIsPromised) {
  const std::vector<Reduction> reductions = {
      {.op = "norm2"}, {.op = "norm_p", .p = 3}, {.op = "logsumexp"}, {.op = "prod"}};
  Random random(Seed());
  for (const Route& route : Routes()) {
    for (const int reach : {300, 600, 1010}) {
      // Half a slice of giants, then as many dwarfs: the product is moderate only at the very end.
      const Tensor spread = route.Fill(kF64, [&](int64_t, int64_t index) {
        const int64_t side = route.length - 1 - 2 * index;
        return std::ldexp(random.Uniform(0.9, 1.1), side == 0 ? 0 : side > 0 ? reach : -reach);
      });
      EXPECT_OK(Agrees(route.Reduce({spread}, reductions))) << "2^" << reach;
    }
    const Tensor subnormal =
        route.Fill(kF64, [&](int64_t, int64_t) { return random.Uniform(0, 1e-315L); });
    EXPECT_OK(Agrees(route.Reduce({subnormal}, reductions)));
  }
}

}  // namespace
}  // namespace warpfold::test
