// Sums with the same bits everywhere. Each device is held to the host's interpreter, which takes
// the elements one by one, so the devices agree with each other.

#include <cfloat>
#include <cmath>
#include <set>

#include "server/fold/fusion.h"
#include "tests/devices/data_fixture.h"
#include "tests/devices/random.h"
#include "tests/devices/routes.h"
#include "tests/fold/interpreter.h"
#include "tests/support/status.h"

namespace warpfold::test {
namespace {

using enum DType;

Reduction Reproducible(std::string op) { return {.op = std::move(op), .reproducible = true}; }
const Reduction kSum = {.op = "sum", .out_dtype = kF64, .reproducible = true};

// Terms over 120 binades, of which all the large ones cancel. What is left lies around the lowest
// bin that is kept, where a difference in what is dropped would show.
std::vector<Real> IllConditioned(Random& random, size_t count) {
  std::vector<Real> terms;
  while (terms.size() < count) {
    const auto exponent = static_cast<int>(random.Between(-60, 60));
    terms.push_back(std::ldexp(random.Uniform(-1, 1), exponent));
    if (exponent > -30 && terms.size() < count) terms.push_back(-terms.back());
  }
  random.Shuffle(terms);
  return terms;
}

double OneByOne(const Tensor& x) {
  const fold::Fold fold = fold::Fuse({&kSum, 1}, {&x.dtype, 1}).value();
  return ToDouble(Interpret(fold, std::vector{x.view()}, 0, x.layout.shape[0])[0]);
}

TEST(Reproducible, HasTheSameBitsInEveryOrderLayoutAndStrategy) {
  Random random(Seed());
  for (const DType type : {kF32, kF64}) {
    if (OnSimulator() && type == kF64) break;
    std::set<double> plain_sums;
    for (const Route& route :
         type == kF32 ? Routes() : std::vector{LongRoutes().front(), LongRoutes().back()}) {
      std::vector<Real> terms = IllConditioned(random, route.length);
      const double wanted = OneByOne(Vector(type, terms));
      const Tensor x = route.Fill(type, [&](int64_t, int64_t index) {
        if (index == 0) random.Shuffle(terms);
        return terms[index];
      });
      EXPECT_THAT(Numbers(Ask(route.Reduce({x}, {kSum}))), testing::Each(wanted)) << route.strategy;

      if (route.length < 100 || plain_sums.size() > 1) continue;
      const std::vector sums = Numbers(Ask(route.Reduce({x}, {{.op = "sum", .out_dtype = kF64}})));
      plain_sums = {sums.begin(), sums.end()};
    }
    EXPECT_GT(plain_sums.size(), 1) << "the data is too tame to show anything";
  }
}

// The large terms cancel, and leave 2^-98 as the unit of the lowest bin. The others lie half way
// between two steps of one bin or another.
TEST(Reproducible, TiesDoNotDependOnWhatCameBefore) {
  Random random(Seed());
  const Route route = Routes().front();
  std::vector<Real> terms = {1, -1};
  while (std::ssize(terms) + 2 <= route.length) {
    const int bin = random.Pick({-15, -57, -99});
    terms.push_back(std::ldexp(2 * random.Between(-3, 3) + 1, bin));
    if (bin > -99) terms.push_back(-terms.back());
  }
  terms.resize(route.length);
  const Tensor x = route.Fill(kF32, [&](int64_t, int64_t index) {
    if (index == 0) random.Shuffle(terms);
    return terms[index];
  });
  EXPECT_THAT(Numbers(Ask(route.Reduce({x}, {kSum}))),
              testing::Each(OneByOne(Vector(kF32, terms))));
}

TEST(Reproducible, EachOperationIsWithinItsBound) {
  Random random(Seed());
  const Route route = Routes().front();
  for (const DType type : {kF64, kF32, kF16, kBF16, kI64, kU8, kC64}) {
    std::vector reductions = {Reproducible("sum"), Reproducible("mean"), Reproducible("dot")};
    reductions[0].initial = 3;
    if (!IsComplex(type)) {
      reductions[1].where = "x > 0";
      reductions.insert(reductions.end(), {Reproducible("sum_squares"), Reproducible("norm1")});
    }
    for (const Flavor flavor : kAllFlavors) {
      const auto draw = [&](int64_t, int64_t) {
        return random.Element(type, flavor, route.length);
      };
      EXPECT_OK(Agrees(route.Reduce({route.Fill(type, draw), route.Fill(type, draw)}, reductions)));
    }
    if (OnSimulator()) break;
  }
}

TEST(Reproducible, IsRightAtTheEndsOfTheRange) {
  const auto sum_is = [](const std::vector<Real>& terms, Real wanted) {
    return Gives(MakeRequest({Vector(kF64, terms)}, {kSum}), {{kF64, {wanted}}});
  };
  EXPECT_OK(sum_is({1, kInf, -5}, kInf));
  EXPECT_OK(sum_is({-kInf, DBL_MAX, -kInf}, -kInf));
  EXPECT_OK(sum_is({kInf, 2, -kInf}, kNaN));
  EXPECT_OK(sum_is({1, kNaN, kInf}, kNaN));
  EXPECT_OK(sum_is({DBL_MAX, DBL_MAX, -DBL_MAX}, DBL_MAX));
  EXPECT_OK(sum_is({-DBL_MAX, -DBL_MAX, 1}, -kInf));
  EXPECT_OK(sum_is({DBL_TRUE_MIN, 3 * DBL_TRUE_MIN, -DBL_TRUE_MIN}, 3 * DBL_TRUE_MIN));
  EXPECT_OK(sum_is({DBL_MIN, -DBL_TRUE_MIN, 0}, DBL_MIN - DBL_TRUE_MIN));
  EXPECT_OK(sum_is({0x1p80, 1, -0x1p80}, 1));
  EXPECT_OK(sum_is({}, 0));
}

TEST(Reproducible, EveryBinadeKeepsItsLastBit) {
  constexpr int64_t kBinades = 2046;
  const auto term = [](int64_t k) {
    return std::ldexp(2 - Real{DBL_EPSILON}, static_cast<int>(k) - 1022);
  };
  const Tensor x = MakeTensor(kF64, {{kBinades, 3}},
                              [&](int64_t k) { return k % 3 == 1 ? term(k / 3) : -term(k / 3); });
  std::vector<Real> wanted(kBinades);
  for (int64_t k = 0; k < kBinades; ++k) wanted[k] = -term(k);
  EXPECT_OK(Gives(MakeRequest({x}, {kSum}, Shape{1}), {{kF64, wanted}}));
}

TEST(Reproducible, RefusesWhatDiffersBetweenDevices) {
  const auto ask = [](DType type, Reduction reduction) {
    reduction.reproducible = true;
    return Ask(MakeRequest({Vector(type, {1, 4})}, {std::move(reduction)}));
  };
  EXPECT_TRUE(IsInvalid(ask(kF32, {.op = "sum", .map = "exp(x)"}), "exp differs"));
  EXPECT_TRUE(IsInvalid(ask(kF32, {.op = "sum", .where = "log(x) > 0"}), "log differs"));
  EXPECT_TRUE(IsInvalid(ask(kC64, {.op = "mean", .map = "abs(x)"}), "hypot differs"));
  EXPECT_TRUE(IsInvalid(ask(kF32, {.op = "var"}), "var does not take reproducible"));
  EXPECT_EQ(Numbers(ask(kF32, {.op = "sum", .map = "sqrt(x) / 2"})), std::vector{1.5});
}

TEST(DataReproducible, HasTheSameBitsInAnyChunksAndShardsOnAnyDevice) {
  constexpr int64_t kCount = 3001;
  Random random(Seed());
  const Tensor x = Vector(kF64, IllConditioned(random, kCount));
  const std::vector wanted = {OneByOne(x)};
  const ReduceSpec spec = {{kSum}};

  for (const int64_t block_bytes : {800, 7000}) {
    Feed feed(x);
    EXPECT_EQ(Numbers(DataEngine({.block_bytes = block_bytes})
                          .Stream({{Streamed{kF64, {kCount}}}, spec}, feed)),
              wanted);
  }

  DataEngine& data = SharedDataEngine();
  const std::vector<DeviceInfo> devices = data.engine.Devices();
  for (const DeviceInfo& device : devices)
    data.Store("on " + device.name, x, {.device = device.name});
  for (const int64_t shards : {1, 2, 17}) {
    std::vector<Tensor> states;
    for (int64_t k = 0; k < shards; ++k) {
      const Layout every_nth = {{(kCount - k + shards - 1) / shards}, {shards}, k};
      const ResidentView shard = {"on " + random.Pick(devices).name, every_nth};
      ASSERT_OK_AND_ASSIGN(Reply reply,
                           data.engine.Reduce({.inputs = {shard}, .spec = spec, .partial = true}));
      states.push_back(std::move(reply.results[0].tensor));
    }
    random.Shuffle(states);
    ReduceRequest merge = {.spec = spec};
    for (const Tensor& state : states) merge.states.emplace_back(state.view());
    EXPECT_EQ(Numbers(data.engine.Reduce(merge)), wanted) << shards << " shards";
  }
}

// Merging a state with itself doubles its count, far past what one word of a bin could hold.
TEST(DataReproducible, HoldsTheSumOfMoreTermsThanAnyTensorHas) {
  constexpr int kDoublings = 55;
  Engine& engine = SharedDataEngine().engine;
  const ReduceSpec spec = {{kSum}};
  const Tensor x = Vector(kF64, {-0x1.ffffffffffp26, -0x1p-20});
  Tensor state = engine.Reduce({.inputs = {x.view()}, .spec = spec, .partial = true})
                     .value()
                     .results[0]
                     .tensor;
  for (int k = 0; k < kDoublings; ++k) {
    const ReduceRequest twice = {
        .spec = spec, .partial = true, .states = {state.view(), state.view()}};
    state = engine.Reduce(twice).value().results[0].tensor;
  }
  EXPECT_EQ(Numbers(engine.Reduce({.spec = spec, .states = {state.view()}})),
            std::vector{std::ldexp(-0x1.ffffffffffp26 - 0x1p-20, kDoublings)});
}

}  // namespace
}  // namespace warpfold::test
