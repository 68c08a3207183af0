#include "common/element.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>

#include "common/status.h"

namespace warpfold {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are little-endian in memory");

__extension__ using Int128 = __int128;

struct SmallFloat {
  int mantissa_bits;
  int bias;
  unsigned sign;
  unsigned largest;  // Bits of the largest finite value. Infinity, if there is one, comes next.
  unsigned nan;
};

SmallFloat FormatOf(DType type) {
  switch (type) {
    case DType::kF16:
      return {10, 15, 0x8000, 0x7bff, 0x7e00};
    case DType::kBF16:
      return {7, 127, 0x8000, 0x7f7f, 0x7fc0};
    case DType::kF8E4M3:
      return {3, 7, 0x80, 0x7e, 0x7f};
    default:
      return {2, 15, 0x80, 0x7b, 0x7e};
  }
}

std::optional<Int128> ExactInteger(const Scalar& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return *integer;
  if (const auto* integer = std::get_if<uint64_t>(&value)) return *integer;
  const double real = std::get<double>(value);
  if (std::trunc(real) != real || std::abs(real) > 0x1p64) return std::nullopt;
  return static_cast<Int128>(real);
}

absl::StatusOr<uint64_t> IntegerBits(DType type, const Scalar& value) {
  const int width = type == DType::kBool ? 1 : 8 * SizeOf(type) - (IsSigned(type) ? 1 : 0);
  const Int128 highest = (Int128{1} << width) - 1;
  const Int128 lowest = IsSigned(type) ? -highest - 1 : 0;
  const std::optional<Int128> integer = ExactInteger(value);
  if (!integer || *integer < lowest || *integer > highest) {
    return Invalid(ToString(value), " does not fit ", Name(type),
                   ", which holds the integers from ", static_cast<int64_t>(lowest), " to ",
                   static_cast<uint64_t>(highest));
  }
  return static_cast<uint64_t>(*integer);
}

uint64_t FloatBits(DType type, const Scalar& value) {
  if (type == DType::kF64) return std::bit_cast<uint64_t>(ToDouble(value));
  if (type != DType::kF32) return EncodeSmallFloat(type, ToDouble(value));
  return std::bit_cast<uint32_t>(std::visit([](auto v) { return static_cast<float>(v); }, value));
}

}  // namespace

double ToDouble(const Scalar& value) {
  return std::visit([](auto v) { return static_cast<double>(v); }, value);
}

std::string ToString(const Scalar& value) {
  std::array<char, 32> text{};
  std::visit([&](auto v) { std::to_chars(text.data(), &text.back(), v); }, value);
  return text.data();
}

Scalar ReadElement(DType type, const std::byte* source) {
  uint64_t bits = 0;
  std::memcpy(&bits, source, SizeOf(type));
  if (type == DType::kBool) return int64_t{bits != 0};
  if (IsUnsigned(type)) return bits;
  if (IsSigned(type)) {
    const int unused = 64 - 8 * SizeOf(type);
    return static_cast<int64_t>(bits << unused) >> unused;
  }
  if (type == DType::kF64) return std::bit_cast<double>(bits);
  if (type == DType::kF32) return double{std::bit_cast<float>(static_cast<uint32_t>(bits))};
  return DecodeSmallFloat(type, static_cast<uint16_t>(bits));
}

absl::Status WriteElement(DType type, const Scalar& value, std::byte* destination) {
  WF_ASSIGN_OR_RETURN(const uint64_t bits,
                      IsFloat(type) ? FloatBits(type, value) : IntegerBits(type, value));
  std::memcpy(destination, &bits, SizeOf(type));
  return absl::OkStatus();
}

double DecodeSmallFloat(DType type, uint16_t bits) {
  const SmallFloat format = FormatOf(type);
  const unsigned magnitude = bits & (format.sign - 1);
  const double sign = (bits & format.sign) != 0 ? -1 : 1;
  if (magnitude > format.largest) {
    const bool infinite = magnitude == format.largest + 1 && magnitude != format.nan;
    return std::copysign(infinite ? std::numeric_limits<double>::infinity()
                                  : std::numeric_limits<double>::quiet_NaN(),
                         sign);
  }
  // Subnormals share the exponent of the first normal binade, without its leading one.
  const int exponent = std::max(static_cast<int>(magnitude >> format.mantissa_bits), 1);
  const unsigned significand = magnitude - ((exponent - 1) << format.mantissa_bits);
  return sign * std::ldexp(significand, exponent - format.bias - format.mantissa_bits);
}

uint16_t EncodeSmallFloat(DType type, double value) {
  const SmallFloat format = FormatOf(type);
  if (std::isnan(value)) return format.nan;
  const double magnitude = std::min(std::abs(value), 0x1p200);
  const int exponent = std::max(std::ilogb(magnitude), 1 - format.bias);
  const auto significand =
      static_cast<unsigned>(std::rint(std::ldexp(magnitude, format.mantissa_bits - exponent)));
  // A significand that rounded up to the next binade carries into the exponent by itself.
  const unsigned bits = ((exponent + format.bias - 1) << format.mantissa_bits) + significand;
  return (std::signbit(value) ? format.sign : 0) | std::min(bits, format.largest + 1);
}

}  // namespace warpfold
