#include "tests/reference/numbers.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <variant>

#include "absl/strings/str_format.h"

namespace warpfold::reference {
namespace {

struct FloatFormat {
  int fraction_bits;
  int least_exponent;  // Of a normal number.
  Real highest;
};

FloatFormat FormatOf(DType type) {
  switch (type) {
    case DType::kF8E4M3:
      return {3, -6, 448};
    case DType::kF8E5M2:
      return {2, -14, 57344};
    case DType::kF16:
      return {10, -14, 65504};
    case DType::kBF16:
      return {7, -126, 0x1.fep127};
    case DType::kF32:
      return {23, -126, 0x1.fffffep127};
    default:
      return {52, -1022, 0x1.fffffffffffffp1023};
  }
}

Real RoundToFloat(DType type, Real value) {
  if (type == DType::kF64) return static_cast<double>(value);
  if (type == DType::kF32) return static_cast<float>(value);
  if (!std::isfinite(value)) return value;
  const Real ulp = Ulp(type, value);
  const Real rounded = std::rint(value / ulp) * ulp;
  return std::abs(rounded) > Highest(type) ? std::copysign(kInf, value) : rounded;
}

void StorePart(DType type, Real value, std::byte* destination) {
  if (type == DType::kBool) {
    *destination = static_cast<std::byte>(BitsOf(Convert(DType::kU8, std::ceil(std::abs(value)))));
  } else if (!IsFloat(type)) {
    const uint64_t bits = BitsOf(Convert(type, value));
    std::memcpy(destination, &bits, SizeOf(type));
  } else if (std::isnan(value)) {
    std::memset(destination, 0xff, SizeOf(type));
  } else {
    // Only integer types refuse values.
    WriteElement(type, static_cast<double>(Convert(type, value)), destination).IgnoreError();
  }
}

}  // namespace

Real ToReal(const Scalar& value) {
  return std::visit([](auto number) { return static_cast<Real>(number); }, value);
}

std::string ToText(Real value) { return absl::StrFormat("%.20Lg", value); }

Real Lowest(DType type) {
  if (IsFloat(type)) return -Highest(type);
  return IsSigned(type) ? -Highest(type) - 1 : 0;
}

Real Highest(DType type) {
  if (IsFloat(type)) return FormatOf(type).highest;
  if (type == DType::kBool) return 1;
  return ~uint64_t{0} >> (64 - 8 * SizeOf(type) + (IsSigned(type) ? 1 : 0));
}

Real Tiniest(DType type) { return IsFloat(type) ? Ulp(type, 0) : 1; }

Real Ulp(DType type, Real value) {
  const FloatFormat format = FormatOf(type);
  return std::ldexp(1.0L,
                    std::max(std::ilogb(value), format.least_exponent) - format.fraction_bits);
}

Real Convert(DType type, Real value) {
  if (IsFloat(type)) return RoundToFloat(type, value);
  if (type == DType::kBool) return value != 0 ? 1 : 0;
  if (std::isnan(value) || std::abs(value) < 1) return 0;
  return std::clamp(std::trunc(value), Lowest(type), Highest(type));
}

uint64_t BitsOf(Real integer) {
  return integer < 0 ? -static_cast<uint64_t>(-integer) : static_cast<uint64_t>(integer);
}

Real Wrap(DType type, uint64_t bits) {
  const int unused = 64 - 8 * SizeOf(type);
  if (IsSigned(type)) return static_cast<int64_t>(bits << unused) >> unused;
  return (bits << unused) >> unused;
}

Complex Load(DType type, const std::byte* source) {
  const DType part = PartOf(type);
  return {ToReal(ReadElement(part, source)),
          IsComplex(type) ? ToReal(ReadElement(part, source + SizeOf(part))) : 0};
}

void Store(DType type, Complex value, std::byte* destination) {
  const DType part = PartOf(type);
  StorePart(part, value.real(), destination);
  if (IsComplex(type)) StorePart(part, value.imag(), destination + SizeOf(part));
}

}  // namespace warpfold::reference
