#include "server/fold/catalogue/accumulators.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"

namespace warpfold::fold {
namespace {

struct Source {
  const char* identity = "";
  const char* take = "";
  const char* combine = "";
  const char* finish = "";
};

Accumulator::Step ParseStep(const std::string& text) {
  Accumulator::Step step;
  for (const absl::string_view line : absl::StrSplit(text, ';', absl::SkipWhitespace())) {
    const std::pair<std::string, std::string> sides = absl::StrSplit(line, absl::MaxSplits('=', 1));
    step.push_back(
        {std::string(absl::StripAsciiWhitespace(sides.first)), ParseBuiltin(sides.second)});
  }
  return step;
}

// Parses `source` with `words` in place of $0, $1 and so on. The result lives for ever.
template <typename... Words>
const Accumulator& Define(const Source& source, const Words&... words) {
  const auto fill = [&](absl::string_view text) { return absl::Substitute(text, words...); };
  return *new Accumulator{ParseStep(fill(source.identity)), ParseStep(fill(source.take)),
                          ParseStep(fill(source.combine)), ParseBuiltin(fill(source.finish)),
                          absl::StrContains(fill(source.take), "tile_")};
}

constexpr Source kPlainSum = {
    .identity = "s = 0",
    .take = "s = $0",
    .combine = "s = a.s + b.s",
    .finish = "s",
};

// Plain tiles feed a sum that carries its own rounding error (Knuth's two-sum). Once the sum is
// infinite the error is NaN, and is left out.
constexpr Source kCompensatedSum = {
    .identity = "s = 0; error = 0",
    .take = "s = $0; error = f64(0)",
    .combine = R"(
      s = a.s + b.s;
      from_b = s - a.s;
      error = (a.error + b.error) + ((a.s - (s - from_b)) + (b.s - from_b)))",
    .finish = "isfinite(error) ? s + error : s",
};

// A sum as f64, which never wraps.
const Accumulator& Total(DType term, DType inputs) {
  static const auto& wide = Define(kPlainSum, "tile_sum(f64(x))");
  static const auto& half = Define(kPlainSum, "f64(tile_sum(x))");
  // bf16 has the range of f32, so its tiles are scaled down, exactly, out of reach of overflow.
  static const auto& brain = Define(kPlainSum, "f64(tile_sum(fma(x, 0.0625, 0))) * 16");
  static const auto& compensated = Define(kCompensatedSum, "tile_sum(f64(x))");
  static const auto& small_integers = Define(kCompensatedSum, "f64(tile_sum(x))");
  if (term == DType::kF16) return half;
  if (term == DType::kBF16) return brain;
  if (IsNarrowFloat(inputs)) return wide;
  return SizeOf(term) < 8 && !IsFloat(term) ? small_integers : compensated;
}

const Accumulator& Sum(DType term, DType inputs) {
  static const auto& wrapping = Define(kPlainSum, "tile_sum(x)");
  return IsFloat(term) ? Total(term, inputs) : wrapping;
}

// A sum that does not depend on the order of its terms, after Demmel and Nguyen. The range of f64
// is cut into fixed bins of 42 bits, and a term is rounded into an integer slice for each. The
// state has the exact sums of the slices in `top`, the highest bin that a term reaches, and in the
// two below it. What a term loses is under 2^-84 of the largest, however the terms were grouped.
//
// Adding 1.5 times a power of two rounds to a bin, and leaves the slice in the low bits. A bin's
// sum is carry * 2^48 + rest, which has room for 2^58 terms. `special` adds up what is not finite.
constexpr Source kBinnedSum = {
    .identity = R"(
      special = 0; top = 0; rest0 = 0; rest1 = 0; rest2 = 0; carry0 = 0; carry1 = 0; carry2 = 0)",
    .take = R"(
      v = x * 1.0;
      high = tile_max(v); high = 0 > high ? 0 : high;
      low = tile_min(v); low = 0 < low ? 0 : low;
      special = abs(high + low) < inf ? 0 : high + low;
      biased_exponent = u64(bits(abs(high > -low ? high : low))) >> 52;
      top = i64(biased_exponent * 1561 >> 16);
      scale = pow2(1022 - 42 * top);
      $2;
      carry0 = i64(0); carry1 = i64(0); carry2 = i64(0))",
    .combine = R"(
      special = a.special + b.special;
      top = max(a.top, b.top);
      a0 = a.top == top; a1 = a.top == top - 1; a2 = a.top == top - 2;
      b0 = b.top == top; b1 = b.top == top - 1; b2 = b.top == top - 2;
      $0; $1;
      carry0 = carry0 + (rest0 >> 48); rest0 = rest0 & 0xffffffffffff;
      carry1 = carry1 + (rest1 >> 48); rest1 = rest1 & 0xffffffffffff;
      carry2 = carry2 + (rest2 >> 48); rest2 = rest2 & 0xffffffffffff)",
    .finish = R"(
      special != 0 ? f64(special)
      : ((f64(carry0) * 0x1p48 + f64(rest0)) + (f64(carry1) * 0x1p48 + f64(rest1)) * 0x1p-42
         + (f64(carry2) * 0x1p48 + f64(rest2)) * 0x1p-84) * pow2(42 * top - 1022))",
};

constexpr absl::string_view kSlicedApart = R"(
      rounded0 = fma(f64(v), scale, 0x1.8p52);
      left0 = fma(f64(v), scale, 0x1.8p52 - rounded0);
      rounded1 = fma(left0, 0x1p42, 0x1.8p52);
      left1 = fma(left0, 0x1p42, 0x1.8p52 - rounded1);
      rounded2 = fma(left1, 0x1p42, 0x1.8p52);
      excess = tile_sum(true) * bits(0x1.8p52);
      rest0 = tile_sum(bits(rounded0)) - excess;
      rest1 = tile_sum(bits(rounded1)) - excess;
      rest2 = tile_sum(bits(rounded2)) - excess)";

// Here the addition that rounds a term also adds it to the others. A tie would then go by their
// parity, so the factors are a hair too large: that breaks every tie of a term of 24 bits, away
// from zero, and changes nothing else.
constexpr absl::string_view kSlicedInChains = R"(
      nudged = scale * 0x1.0000000000001p0;
      step = f64(0x1.0000000000001p42);
      sum0 = tile_before(v, nudged, 0x1.8p52);
      left0 = fma(f64(v), scale, sum0 - fma(f64(v), nudged, sum0));
      sum1 = tile_before(left0, step, 0x1.8p52);
      left1 = fma(left0, 0x1p42, sum1 - fma(left0, step, sum1));
      rest0 = bits(tile_chain(v, nudged, 0x1.8p52)) - bits(0x1.8p52);
      rest1 = bits(tile_chain(left0, step, 0x1.8p52)) - bits(0x1.8p52);
      rest2 = bits(tile_chain(left1, step, 0x1.8p52)) - bits(0x1.8p52))";

const Accumulator& BinnedTotal(DType term, DType /*inputs*/) {
  // Adds the fields named $0 bin to bin, once both states are moved down to the higher top.
  constexpr absl::string_view kAligned = R"(
      $00 = (a0 ? a.$00 : 0) + (b0 ? b.$00 : 0);
      $01 = (a0 ? a.$01 : a1 ? a.$00 : 0) + (b0 ? b.$01 : b1 ? b.$00 : 0);
      $02 = (a0 ? a.$02 : a1 ? a.$01 : a2 ? a.$00 : 0) + (b0 ? b.$02 : b1 ? b.$01 : b2 ? b.$00 : 0))";
  const auto sliced = [&](absl::string_view slices) -> const Accumulator& {
    return Define(kBinnedSum, absl::Substitute(kAligned, "rest"),
                  absl::Substitute(kAligned, "carry"), slices);
  };
  static const auto& apart = sliced(kSlicedApart);
  static const auto& chained = sliced(kSlicedInChains);
  return IsNarrowFloat(term) ? chained : apart;
}

// Sums of integers are exact, and so need no bins.
const Accumulator& BinnedSum(DType term, DType inputs) {
  return IsFloat(term) ? BinnedTotal(term, inputs) : Sum(term, inputs);
}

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
const Accumulator& Product(DType term, DType /*inputs*/) {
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
  static const auto& real = scaled(R"(
      raw = tile_prod(wide(x) * pow2(-exponent(x)));
      m = raw * pow2(-exponent(raw));
      e = tile_sum(exponent(x)) + exponent(raw))");
  static const auto& complex = scaled("e = exponent(x); m = wide(x) * pow2(-e)");
  if (IsComplex(term)) return complex;
  return IsFloat(term) ? real : wrapping;
}

constexpr Source kExtreme = {
    .identity = "m = $1(x)",
    .take = "m = tile_$0(x)",
    .combine = "m = $0(a.m, b.m)",
    .finish = "m",
};

// The sum of squared deviations from the mean. Everything is measured from `shift`, an element of
// the data, so a large mean costs no digits and constant data gives exactly 0. States are joined
// by the update of Chan, Golub and LeVeque.
constexpr Source kDeviation = {
    .identity = "count = 0; shift = 0; mean = 0; squares = 0",
    .take = R"(
      count = f64(tile_sum(true));
      shift = tile_first(f64(x));
      d = f64(x) - shift;
      s = tile_sum(d);
      t = tile_sum(fma(d, d, 0));
      mean = s / (count > 0 ? count : 1);
      left = fma(-s, mean, t);
      squares = $0)",
    .combine = R"(
      count = a.count + b.count;
      shift = a.count > 0 ? a.shift : b.shift;
      delta = (b.shift - shift) + (b.mean - a.mean);
      step = delta * (b.count / (count > 1 ? count : 1));
      mean = a.mean + step;
      squares = a.squares + (b.squares + step * a.count * delta))",
    .finish = "squares",
};

// Only the squares of f64 terms can overflow.
const Accumulator& Deviation(DType term, DType /*inputs*/) {
  static const auto& narrow = Define(kDeviation, "left");
  static const auto& wide = Define(kDeviation, "t == inf && isfinite(s) ? t : left");
  return term == DType::kF64 ? wide : narrow;
}

const Accumulator& Norm(DType term, DType inputs) {
  static const auto& plain = Define({.finish = "sqrt(total(square(x)))"});
  // Blue's method: huge, tiny and other terms are summed apart, each scaled to where their squares
  // fit.
  static const auto& scaled =
      Define({.finish = R"(
         $0 > 0 ? sqrt($0 + $1 * 0x1p-600 * 0x1p-600) * 0x1p600
         : $1 < 0x1p-800 ? sqrt($2 + $1 * 0x1p600 * 0x1p600) * 0x1p-600
         : sqrt($1))"},
             "total(square(peak(x) > 0x1p480 ? x * 0x1p-600 : 0))",
             "total(square(peak(x) > 0x1p480 || peak(x) < 0x1p-480 ? 0 : x))",
             "total(square((peak(x) < 0x1p-480 ? x : 0) * 0x1p600))");
  return PartOf(term) == DType::kF64 && PartOf(inputs) == DType::kF64 ? scaled : plain;
}

// (sum x^p)^(1/p), with every term divided by the one that dominates: the largest for a positive
// p, the smallest for a negative one.
constexpr Source kPowerNorm = {
    .identity = "top = -inf; s = 0",
    .take = R"(
      v = p > 0 ? x : -x;
      top = tile_max(v);
      s = tile_sum(v == top ? 1 : pow(v / top, p)))",
    .combine = R"(
      top = max(a.top, b.top);
      low = min(a.top, b.top);
      scale = low == top ? 1 : low == -inf ? 0 : pow(low / top, p);
      s = a.top > b.top ? a.s + b.s * scale : a.s * scale + b.s)",
    .finish = "s == 0 ? (p > 0 ? 0 : inf) : top == 0 ? 0 : abs(top) * pow(s, 1 / f64(p))",
};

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

// The element of a Table::kSelection. $0 is ~ to put the smallest first. The tag is higher for a
// lower index, and its last bit keeps the sign of a zero, which has no say in the key.
constexpr Source kCandidate = {
    .identity = "key = 0; tag = 0",
    .take = R"(
      key = $0rank(x);
      tag = u64((0x2000000000000000 - index(position)) * 2 + (x == 0 && signbit(x))))",
    .combine = R"(
      ahead = a.key > b.key || a.key == b.key && a.tag > b.tag;
      key = ahead ? a.key : b.key;
      tag = ahead ? a.tag : b.tag)",
    .finish = "$1",
};
constexpr const char* kCandidateIndex = "tag == 0 ? -1 : 0x2000000000000000 - i64(tag >> 1)";

// The element of a Table::kHistogram.
constexpr Source kSample = {
    .identity = "value = 0; kept = false",
    .take = "value = f64(x); kept = true",
    .combine = "value = b.kept ? b.value : a.value; kept = a.kept || b.kept",
    .finish = "i64(kept)",
};

}  // namespace

Syntax ParseBuiltin(std::string_view text) { return Parse(text).value(); }

// One accumulator, whatever the types. A macro, so that each use has a static of its own.
#define WF_ALWAYS(...)                                    \
  [](DType, DType) -> const Accumulator& {                \
    static const auto& accumulator = Define(__VA_ARGS__); \
    return accumulator;                                   \
  }

const std::vector<AccumulatorFamily>& AccumulatorFamilies() {
  static const auto* const kFamilies = new std::vector<AccumulatorFamily>{
      {"sum", Sum, true},
      {"total", Total, true},
      {"binned_sum", BinnedSum, true},
      {"binned_total", BinnedTotal, true},
      {"product", Product<false>},
      {"product_with_initial", Product<true>},
      {"norm", Norm},
      {"least", WF_ALWAYS(kExtreme, "min", "highest")},
      {"greatest", WF_ALWAYS(kExtreme, "max", "lowest")},
      {.name = "deviation", .choose = Deviation, .uncompensated = true},
      {.name = "power_norm", .choose = WF_ALWAYS(kPowerNorm), .uncompensated = true},
      {.name = "log_sum_exp", .choose = WF_ALWAYS(kLogSumExp), .uncompensated = true},
      {"first_true", WF_ALWAYS(kFind, "min", "highest")},
      {"last_true", WF_ALWAYS(kFind, "max", "lowest")},
      {"first_least", WF_ALWAYS(kArgExtreme, "min", "highest", "min", "highest")},
      {"last_least", WF_ALWAYS(kArgExtreme, "max", "lowest", "min", "highest")},
      {"first_greatest", WF_ALWAYS(kArgExtreme, "min", "highest", "max", "lowest")},
      {"last_greatest", WF_ALWAYS(kArgExtreme, "max", "lowest", "max", "lowest")},
      {"top_values", WF_ALWAYS(kCandidate, "", "tag == 0 ? lowest(x) : unrank(key, tag & 1, x)")},
      {"low_values",
       WF_ALWAYS(kCandidate, "~", "tag == 0 ? highest(x) : unrank(~key, tag & 1, x)")},
      {"top_indices", WF_ALWAYS(kCandidate, "", kCandidateIndex)},
      {"low_indices", WF_ALWAYS(kCandidate, "~", kCandidateIndex)},
      {"samples", WF_ALWAYS(kSample)},
  };
  return *kFamilies;
}

#undef WF_ALWAYS

}  // namespace warpfold::fold
