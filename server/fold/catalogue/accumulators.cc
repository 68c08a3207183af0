#include "server/fold/catalogue/accumulators.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "server/fold/catalogue/define.h"

namespace warpfold::fold {
namespace {

// The exponent is kept apart. Otherwise one lane could overflow and another underflow on their way
// to a product that fits, and meet as NaN.
constexpr Source kScaledProduct = {
    .identity = "m = 1; e = 0",
    .take = "$0",
    .combine = R"(
      raw = a.m * b.m;
      m = raw * pow2(-exponent(raw));
      e = a.e + b.e + exponent(raw))",
    .finish =
        "m * ($1) * pow2(clamp($2, -2044, 2044) >> 1) * pow2((clamp($2, -2044, 2044) + 1) >> 1)",
};

// `initial` is scaled like any other factor. It changes only the finish, so the state is shared.
template <bool kWithInitial>
const Accumulator& Product(const TermTypes& types) {
  static const auto& wrapping = Define({
      .identity = "m = 1",
      .take = "m = tile_prod(x)",
      .combine = "m = a.m * b.m",
      .finish = kWithInitial ? "i64(m) * i64(initial)" : "m",
  });
  const auto scaled = [](const char* take) -> const Accumulator& {
    return Define(kScaledProduct, take, kWithInitial ? "initial * pow2(-exponent(initial))" : "1",
                  kWithInitial ? "e + exponent(initial)" : "e");
  };
  // Factors below 2^30 cannot overflow in a tile. Nor can they hide an underflow: 15 of them lift
  // 2^-1022 only to 2^-572. Any other tile is scaled factor by factor, which gives the same bits.
  static const auto& real = scaled(R"(
      plain = tile_prod(wide(x));
      odd = rarely(!(tile_sum(square(x)) < 0x1p60 && abs(plain) > 0x1p-500));
      raw = odd ? tile_prod(wide(x) * pow2(-exponent(x))) : plain;
      m = raw * pow2(-exponent(raw));
      e = (odd ? tile_sum(exponent(x)) : 0) + exponent(raw))");
  static const auto& complex = scaled("e = exponent(x); m = wide(x) * pow2(-e)");
  if (IsComplex(types.term)) return complex;
  return IsFloat(types.term) ? real : wrapping;
}

constexpr Source kExtreme = {
    .identity = "m = $1(x)",
    .take = "m = tile_$0(x)",
    .combine = "m = $0(a.m, b.m)",
    .finish = "m",
};

// (sum x^p)^(1/p), with every term divided by the one that dominates: the largest for a positive
// p, the smallest for a negative one. $0 and $1 are the powers of v / top and low / top. For a p
// near 0, s^(1/p) can leave the range although the result does not, and is then applied in parts.
constexpr Source kPowerNorm = {
    .identity = "top = -inf; s = 0",
    .take = R"(
      v = p > 0 ? x : -x;
      top = tile_max(v);
      s = tile_sum(v == top ? 1 : $0))",
    .combine = R"(
      top = max(a.top, b.top);
      low = min(a.top, b.top);
      scale = low == top ? 1 : low == -inf ? 0 : $1;
      s = a.top > b.top ? a.s + b.s * scale : a.s * scale + b.s)",
    .finish = R"(
      s == 0 ? (p > 0 ? 0 : inf) : top == 0 ? 0
      : rarely($2 < 0x1p-1022 || $2 == inf) ? (isinf(top) ? inf : abs(top) * $3 * $3 * $3 * $3)
      : abs(top) * $2)",
};

// A quotient of two f64 can leave the range. Only for a p near 0 does its power then still matter.
const Accumulator& PowerNorm(const TermTypes& types) {
  const auto with = [](absl::string_view power) -> const Accumulator& {
    return Define(kPowerNorm, absl::Substitute(power, "v"), absl::Substitute(power, "low"),
                  "pow(s, 1 / f64(p))", "pow(s, 0.25 / f64(p))");
  };
  static const auto& plain = with("pow($0 / top, p)");
  static const auto& careful = with(R"(
      rarely(p != 0 && abs(p) < 0.0625 && top != 0 && isfinite(top))
      ? pow(abs($0), p) / pow(abs(top), p) : pow($0 / top, p))");
  // Narrow floats have digits to spare, so a whole p from 1 to 7 takes products. P is p, made to
  // depend on the data. Tests of p alone would be moved to the host, where each takes up a param
  // and none can make the kernel skip pow.
  static const auto& quick = with(absl::StrReplaceAll(
      R"(
      rarely(P != floor(P) || P < 1 || P > 7) ? pow(R, p)
      : (P != 2 * floor(P * 0.5) ? R : 1) * (P - (P >= 4 ? 4 : 0) >= 2 ? square(R) : 1)
        * (P >= 4 ? square(square(R)) : 1))",
      {{"P", "f64(isnan(top) ? 1 : p)"}, {"R", "($0 * (1 / top))"}}));
  return types.full_range ? careful : IsNarrowFloat(types.inputs) ? quick : plain;
}

// Whether x and y are within the tolerance z. If that is 1 or more, two f64 can be close although
// their difference overflows, so both sides are halved.
const Accumulator& Close(const TermTypes& types) {
  constexpr Source kClose = {.finish = R"(
      least(x == y || isfinite($0) && wide($0) <= $1 * max(1, max(abs(wide(x)), abs(wide(y))))))"};
  static const auto& plain = Define(kClose, "gap(x, y)", "z");
  static const auto& halved =
      Define(kClose, "gap(wide(x) * (z < 1 ? 1 : 0.5), wide(y) * (z < 1 ? 1 : 0.5))",
             "z * (z < 1 ? 1 : 0.5)");
  return types.full_range && !types.long_integer ? halved : plain;
}

// Terms under exp(-80) cannot change a sum that is at least 1, and holding them there avoids slow
// subnormal numbers. It also catches the NaN of inf - inf, after which `top` alone is the result.
constexpr Source kLogSumExp = {
    .identity = "top = -inf; s = 0",
    .take = R"(
      v = x * 1.0;
      top = tile_max(v);
      d = v - top;
      s = f64(tile_sum(exp(d > -80 ? d : -80))))",
    .combine = R"(
      top = max(a.top, b.top);
      d = a.top == b.top ? 0 : -abs(f64(a.top) - f64(b.top));
      scale = exp(d > -80 ? d : -80);
      s = a.top > b.top ? a.s + b.s * scale : a.s * scale + b.s)",
    .finish = "top + log(s)",
};

// In these two, $0 picks among the indices that qualify, and $1(...) stands for none.
constexpr Source kFind = {
    .identity = "at = $1(i64(0))",
    .take = R"(
      spot = tile_$0(x ? position : $1(position));
      at = spot == $1(spot) ? $1(i64(0)) : index(spot))",
    .combine = "at = $0(a.at, b.at)",
    .finish = "at == $1(at) ? -1 : at",
};

// $2 is min or max, and $3(x) its identity. If any element is NaN so is `best`, and only NaNs
// qualify.
constexpr Source kArgExtreme = {
    .identity = "best = $3(x); at = $1(i64(0))",
    .take = R"(
      best = tile_$2(x);
      spot = tile_$0(x == best || isnan(x) ? position : $1(position));
      at = spot == $1(spot) ? $1(i64(0)) : index(spot))",
    .combine = R"(
      best = $2(a.best, b.best);
      at = $0(a.best == best || isnan(a.best) ? a.at : $1(a.at),
              b.best == best || isnan(b.best) ? b.at : $1(b.at)))",
    .finish = "at == $1(at) ? -1 : at",
};

// The best element of a tile, for a Table::kSelection. $0 assigns each element's `own_key`, the
// `best_key` from a single rank, and whether an element `is_best`. The tag is higher for a lower
// index, and its last bit keeps the sign of a zero, which has no say in the key.
//
// A tile of one gets the plain form, which is cheaper, and in which fold/sample.cc finds x.
constexpr Source kCandidate = {
    .identity = "key = 0; tag = 0",
    .take = R"(
      $0;
      alone = last_position == 0;
      key = alone ? tile_max(own_key) : best_key;
      own_tag = u64((0x2000000000000000 - index(position)) * 2 + (x == 0 && signbit(x)));
      tag = tile_max(alone ? own_tag : is_best ? own_tag : 0))",
    .combine = R"(
      ahead = a.key > b.key || a.key == b.key && a.tag > b.tag;
      key = ahead ? a.key : b.key;
      tag = ahead ? a.tag : b.tag)",
    .finish = "$1",
};

// NaN is above all numbers, so it is the first of the greatest and the last of the smallest.
constexpr const char* kGreatestKey = R"(
      own_key = rank(x);
      top = tile_max(x);
      best_key = tile_max(true) ? rank(top) : 0;
      is_best = x == top || isnan(x))";
constexpr const char* kSmallestKey = R"(
      own_key = ~rank(x);
      low = tile_min(isnan(x) ? highest(x) : x);
      numbers = tile_max(!isnan(x));
      best_key = numbers ? ~rank(low) : 0;
      is_best = x == low || !numbers)";
constexpr const char* kCandidateIndex = "tag == 0 ? -1 : 0x2000000000000000 - i64(tag >> 1)";

// The element of a Table::kHistogram.
constexpr Source kSample = {
    .identity = "value = 0; kept = false",
    .take = "value = $0(x); kept = true",
    .combine = "value = b.kept ? b.value : a.value; kept = a.kept || b.kept",
    .finish = "i64(kept)",
};

// The same with the weight y, which is not 0 for an element that is kept.
constexpr Source kWeightedSample = {
    .identity = "value = 0; weight = 0",
    .take = "value = $0(x); weight = u64(bits(y))",
    .combine = "value = b.weight != 0 ? b.value : a.value; weight = max(a.weight, b.weight)",
    .finish = "f64(weight != 0)",
};

// For edges at which f64 is too coarse for 64-bit integers.
template <const Source& kSource>
const Accumulator& ExactSamples(const TermTypes& types) {
  static const auto& real = Define(kSource, "f64");
  static const auto& ranked = Define(kSource, "rank");
  return IsInteger(types.term) && SizeOf(types.term) == 8 ? ranked : real;
}

std::vector<AccumulatorFamily> MakeFamilies() {
  std::vector<AccumulatorFamily> families = {
      {"product", Product<false>},
      {"product_with_initial", Product<true>},
      {.name = "close", .choose = Close, .arity = 3},
      {"least", WF_ALWAYS(kExtreme, "min", "highest")},
      {"greatest", WF_ALWAYS(kExtreme, "max", "lowest")},
      {.name = "deviation", .choose = Deviation, .uncompensated = true},
      {.name = "unscaled_deviation", .choose = UnscaledDeviation, .uncompensated = true},
      {.name = "power_norm", .choose = PowerNorm, .uncompensated = true},
      {.name = "log_sum_exp", .choose = WF_ALWAYS(kLogSumExp), .uncompensated = true},
      {"first_true", WF_ALWAYS(kFind, "min", "highest")},
      {"last_true", WF_ALWAYS(kFind, "max", "lowest")},
      {"first_least", WF_ALWAYS(kArgExtreme, "min", "highest", "min", "highest")},
      {"last_least", WF_ALWAYS(kArgExtreme, "max", "lowest", "min", "highest")},
      {"first_greatest", WF_ALWAYS(kArgExtreme, "min", "highest", "max", "lowest")},
      {"last_greatest", WF_ALWAYS(kArgExtreme, "max", "lowest", "max", "lowest")},
      {"top_values",
       WF_ALWAYS(kCandidate, kGreatestKey, "tag == 0 ? lowest(x) : unrank(key, tag & 1, x)")},
      {"low_values",
       WF_ALWAYS(kCandidate, kSmallestKey, "tag == 0 ? highest(x) : unrank(~key, tag & 1, x)")},
      {"top_indices", WF_ALWAYS(kCandidate, kGreatestKey, kCandidateIndex)},
      {"low_indices", WF_ALWAYS(kCandidate, kSmallestKey, kCandidateIndex)},
      {"samples", WF_ALWAYS(kSample, "f64")},
      {"exact_samples", ExactSamples<kSample>},
      {.name = "weighted_samples", .choose = WF_ALWAYS(kWeightedSample, "f64"), .arity = 2},
      {.name = "exact_weighted_samples", .choose = ExactSamples<kWeightedSample>, .arity = 2},
  };
  for (const auto& more :
       {SumFamilies(), BinnedSumFamilies(), MomentFamilies(), QuantileFamilies()}) {
    families.insert(families.end(), more.begin(), more.end());
  }
  return families;
}

}  // namespace

Accumulator::Step ParseStep(const std::string& text) {
  Accumulator::Step step;
  for (const absl::string_view line : absl::StrSplit(text, ';', absl::SkipWhitespace())) {
    const std::pair<std::string, std::string> sides = absl::StrSplit(line, absl::MaxSplits('=', 1));
    step.push_back(
        {std::string(absl::StripAsciiWhitespace(sides.first)), ParseBuiltin(sides.second)});
  }
  return step;
}

Syntax ParseBuiltin(std::string_view text) { return Parse(text).value(); }

const std::vector<AccumulatorFamily>& AccumulatorFamilies() {
  static const auto* const kFamilies = new std::vector<AccumulatorFamily>(MakeFamilies());
  return *kFamilies;
}

}  // namespace warpfold::fold
