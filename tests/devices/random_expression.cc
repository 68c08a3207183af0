#include "tests/devices/random_expression.h"

#include <cstring>
#include <limits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/element.h"

namespace warpfold::test {
namespace {

template <typename T>
T Pick(std::mt19937_64& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

// Fills the holes of patterns: R with any real expression, N an integer one, Z a complex one.
class Grammar {
 public:
  Grammar(std::mt19937_64& random, DType x, DType y) : random_(random), x_(x), y_(y) {}

  std::string Expand(char kind, int depth) {
    std::string text;
    for (const char c : Pattern(kind, depth == 0 || random_() % 6 == 0)) {
      if (c == 'R' || c == 'N' || c == 'Z') {
        absl::StrAppend(&text, "(", Expand(c, depth - 1), ")");
      } else {
        text += c;
      }
    }
    return text;
  }

 private:
  std::string Input(char kind) {
    const auto [name, type] = random_() % 2 == 0 ? std::pair("x", x_) : std::pair("y", y_);
    if (kind == 'Z') return absl::StrCat(Pick(random_, {"c64(", "c128("}), name, ")");
    std::string real =
        IsComplex(type) ? absl::StrCat(Pick(random_, {"real(", "imag("}), name, ")") : name;
    if (kind == 'R' || !IsFloat(PartOf(type))) return real;
    return absl::StrCat(Pick(random_, {"i8(", "i32(", "i64(", "u16(", "u64("}), real, ")");
  }

  std::string Pattern(char kind, bool leaf) {
    if (leaf && (kind == 'Z' || random_() % 4 != 0)) return Input(kind);
    if (kind == 'Z') {
      return Pick(random_, {"Z + Z", "Z - R", "Z * Z", "R * Z", "Z / Z", "Z / R", "-Z", "conj(Z)",
                            "complex(R, R)", "R ? Z : R"});
    }
    if (kind == 'R' && random_() % 3 != 0) {
      if (leaf) return Pick(random_, {"c", "0.1", "-0.0", "1e300", "inf", "nan", "0x1p-140"});
      return Pick(random_,
                  {"R + R",          "R - R",     "R * R",   "R / R",        "R % R",
                   "R * R + R",      "-R",        "abs(R)",  "min(R, R)",    "max(R, R)",
                   "clamp(R, R, R)", "R ? R : R", "sqrt(R)", "floor(R)",     "ceil(R)",
                   "trunc(R)",       "round(R)",  "sign(R)", "fma(R, R, R)", "copysign(R, R)",
                   "f16(R)",         "bf16(R)",   "f32(R)",  "f64(R)",       "real(Z)",
                   "imag(Z)"});
    }
    if (leaf) {
      return Pick(random_, {"k", "i", "0", "-1", "7", "64", "true", "-9223372036854775808",
                            "0xffffffffffffffff"});
    }
    // A u64 with a signed type gives a float, so sums are cast before they count as integers.
    return Pick(random_,
                {"i64(N + N)",  "i64(N - N)", "u64(N * N)", "i64(N % N)", "N & N",    "N | N",
                 "N ^ N",       "~N",         "-N",         "abs(N)",     "N << N",   "N >> N",
                 "R < R",       "R <= R",     "R > R",      "R >= R",     "R == R",   "R != R",
                 "Z == Z",      "R && R",     "R || R",     "!R",         "isnan(R)", "isinf(Z)",
                 "isfinite(R)", "signbit(R)", "bool(Z)",    "i8(R)",      "i16(R)",   "i32(R)",
                 "i64(R)",      "u8(R)",      "u16(R)",     "u32(R)",     "u64(R)"});
  }

  std::mt19937_64& random_;
  DType x_;
  DType y_;
};

}  // namespace

std::string RandomExpression(std::mt19937_64& random, DType x, DType y) {
  return Grammar(random, x, y).Expand('R', 3);
}

Tensor ExtremeValues(std::mt19937_64& random, DType type, int64_t count) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const DType part = PartOf(type);
  Tensor tensor = {type, {{count}}, std::string(count * SizeOf(type), '\0')};
  const std::span bytes = std::as_writable_bytes(std::span(tensor.bytes));
  const uint64_t sign = uint64_t{1} << (8 * SizeOf(part) - 1);
  for (size_t at = 0; at < bytes.size(); at += SizeOf(part)) {
    const auto bits =
        Pick<uint64_t>(random, {0, 1, sign, sign - 1, ~uint64_t{0}, random(), random()});
    std::memcpy(&bytes[at], &bits, SizeOf(part));
    if (random() % 2 == 0) continue;
    // An integer type refuses some of these, and keeps the bits from above.
    const double small = static_cast<double>(random() % 4001) / 1000 - 2;
    const double number =
        Pick(random, {small, small, 50 * small, -1.0, 2.0, 2.5, 63.0, 64.0, 65520.0, 0x1p31, 0x1p63,
                      -0x1p63, 0x1p64, 3.4e38, 1.7e308, kInfinity, -kInfinity});
    WriteElement(part, number, &bytes[at]).IgnoreError();
  }
  return tensor;
}

}  // namespace warpfold::test
