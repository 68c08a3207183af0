#include "server/plan/plan.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

#include "tests/support/status.h"

namespace warpfold {
namespace {

using test::IsInvalid;

std::vector<TensorType> Floats(const std::vector<Layout>& layouts) {
  std::vector<TensorType> inputs;
  inputs.reserve(layouts.size());
  for (const Layout& layout : layouts) inputs.push_back({DType::kF32, layout});
  return inputs;
}

Plan PlanOf(const std::vector<Layout>& layouts, const ReduceSpec& spec, bool indexed = false) {
  const std::vector<TensorType> inputs = Floats(layouts);
  return MakePlan(inputs, MakeProblem(inputs, spec).value(), indexed);
}

TEST(PlanTest, AnyDenseLayoutReducedWholeIsOneForwardLoop) {
  const std::vector<Loop> one_loop = {{24, {1}}};
  EXPECT_EQ(PlanOf({{{2, 1, 3, 4}}}, {}).reduced, one_loop);
  EXPECT_EQ(PlanOf({{{2, 3, 4}, {1, 8, 2}}}, {}).reduced, one_loop);
  const Plan reversed = PlanOf({{{6, 4}, {-4, -1}, 23}}, {});
  EXPECT_EQ(reversed.reduced, one_loop);
  EXPECT_EQ(reversed.origin[0], 0);
}

TEST(PlanTest, AnIndexKeepsTransposedAxesApart) {
  const std::vector<Loop> loops = {{3, {2, 0, 0, 1}}, {2, {1, 0, 0, 3}}};
  EXPECT_EQ(PlanOf({{{2, 3}, {1, 2}}}, {}, true).reduced, loops);
}

TEST(PlanTest, TheLargerInputOrdersTheLoops) {
  const Plan plan = PlanOf({{{5}}, {{7, 5}}}, {.axes = {{1}}});
  EXPECT_EQ(plan.primary, 1);
  EXPECT_EQ(plan.kept, std::vector<Loop>({{7, {0, 5, 0, 0, 1}}}));
}

TEST(PlanTest, ThirtyTwoBitsAreUsedOnlyWhereTheyFit) {
  EXPECT_TRUE(FitsInt32(PlanOf({{{16384, 16384}}}, {.axes = {{0}}})));
  EXPECT_FALSE(FitsInt32(PlanOf({{{2}, {int64_t{1} << 31}}}, {})));
  EXPECT_FALSE(FitsInt32(PlanOf({{{(int64_t{1} << 31) - 1}, {0}}}, {})));
}

TEST(ProblemTest, ResultShapeAndEquationFollowTheAxes) {
  const std::vector<TensorType> inputs = Floats({{{2, 3, 4}}, {{4}}});
  ASSERT_OK_AND_ASSIGN(const Problem problem,
                       MakeProblem(inputs, {.axes = {{-1, 0}}, .keepdims = true}));
  EXPECT_EQ(problem.result.shape, Shape({1, 3, 1}));
  EXPECT_EQ(Equation(inputs, problem), "ijk,k->j");
  EXPECT_EQ(MakeProblem(inputs, {.axes = Shape()})->result.shape, Shape({2, 3, 4}));
  EXPECT_EQ(MakeProblem(inputs, {})->result.shape, Shape());
}

TEST(ProblemTest, RefusesBadAxesAndShapes) {
  const std::vector<TensorType> matrix = Floats({{{2, 3}}});
  EXPECT_TRUE(
      IsInvalid(MakeProblem(matrix, {.axes = {{2}}}), "has 2 but shape (2, 3) has axes -2 to 1"));
  EXPECT_TRUE(IsInvalid(MakeProblem(matrix, {.axes = {{1, -1}}}), "axis 1 more than once"));
  constexpr int64_t kHuge = int64_t{1} << 40;
  EXPECT_TRUE(IsInvalid(MakeProblem(Floats({{{kHuge, 1}}, {{kHuge}}}), {}), "overflows"));
}

// Each entry is where x, y, the index and the result stand at one iteration.
std::vector<Positions> VisitsOf(const Plan& plan) {
  std::vector<Positions> visits;
  for (int64_t k = 0; k < plan.outputs * plan.length; ++k) {
    Positions& at = visits.emplace_back(plan.origin);
    Advance(plan.kept, k / plan.length, at);
    Advance(plan.reduced, k % plan.length, at);
  }
  std::ranges::sort(visits);
  return visits;
}

RC_GTEST_PROP(PlanTest, LoopsVisitWhatTheAxesDo, (bool indexed, bool keepdims)) {
  const auto draw = [](int64_t low, int64_t high) {
    return *rc::gen::resize(100, rc::gen::inRange(low, high + 1));
  };
  Layout x = {.offset = 1000};
  Layout y = x;
  ReduceSpec spec = {.axes = Shape(), .keepdims = keepdims};
  for (int64_t axis = 0, rank = draw(0, 4); axis < rank; ++axis) {
    x.shape.push_back(draw(1, 3));
    y.shape.push_back(draw(0, 3) == 0 ? 1 : x.shape.back());
    x.strides.push_back(draw(-6, 6));
    y.strides.push_back(draw(0, 1) == 0 ? x.strides.back() : draw(-6, 6));
    if (draw(0, 1) == 0) spec.axes->push_back(axis);
  }

  std::vector<Positions> wanted = {{x.offset, y.offset}};
  for (size_t axis = 0; axis < x.shape.size(); ++axis) {
    const int counter = std::ranges::count(*spec.axes, axis) > 0 ? kIndexOperand : kResultOperand;
    std::vector<Positions> longer;
    for (const Positions& before : wanted) {
      for (int64_t k = 0; k < x.shape[axis]; ++k) {
        Positions& at = longer.emplace_back(before);
        at[0] += k * x.strides[axis];
        at[1] += y.shape[axis] == 1 ? 0 : k * y.strides[axis];
        if (indexed || counter == kResultOperand) at[counter] = at[counter] * x.shape[axis] + k;
      }
    }
    wanted = longer;
  }
  std::ranges::sort(wanted);
  RC_ASSERT(VisitsOf(PlanOf({x, y}, spec, indexed)) == wanted);
}

}  // namespace
}  // namespace warpfold
