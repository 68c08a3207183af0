// Element types and how they promote.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace warpfold {

enum class DType : uint8_t {
  kBool,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64,
  kC64,
  kC128,
  kF8E4M3,  // The finite variant: no infinities, largest value 448.
  kF8E5M2,
};

inline constexpr std::array kAllDTypes = {
    DType::kBool, DType::kI8,  DType::kI16,  DType::kI32,    DType::kI64,    DType::kU8,
    DType::kU16,  DType::kU32, DType::kU64,  DType::kF16,    DType::kBF16,   DType::kF32,
    DType::kF64,  DType::kC64, DType::kC128, DType::kF8E4M3, DType::kF8E5M2,
};

// "f32", "bool" and so on.
const char* Name(DType type);
absl::StatusOr<DType> ParseDType(std::string_view name);

// Bytes in one element.
int SizeOf(DType type);

constexpr bool IsSigned(DType type) { return type >= DType::kI8 && type <= DType::kI64; }
constexpr bool IsUnsigned(DType type) { return type >= DType::kU8 && type <= DType::kU64; }
constexpr bool IsInteger(DType type) { return IsSigned(type) || IsUnsigned(type); }
constexpr bool IsComplex(DType type) { return type == DType::kC64 || type == DType::kC128; }
constexpr bool IsFloat8(DType type) { return type == DType::kF8E4M3 || type == DType::kF8E5M2; }
constexpr bool IsFloat(DType type) {
  return (type >= DType::kF16 && type <= DType::kF64) || IsFloat8(type);
}

// The type of each half of a complex type; any other type is its own.
constexpr DType PartOf(DType type) {
  if (!IsComplex(type)) return type;
  return type == DType::kC64 ? DType::kF32 : DType::kF64;
}

// The integer type of 1, 2, 4 or 8 bytes.
DType SignedOfSize(int bytes);
DType UnsignedOfSize(int bytes);

// NumPy's result_type. bf16 with f16 gives f32, and the 8-bit floats count as f32.
DType Promote(DType a, DType b);

}  // namespace warpfold
