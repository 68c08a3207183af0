// Single numbers, and their bytes as tensor elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>

#include "absl/status/status.h"
#include "common/dtype.h"

namespace warpfold {

// A real number that keeps integers exact.
using Scalar = std::variant<int64_t, uint64_t, double>;

double ToDouble(const Scalar& value);

// The shortest text that reads back as `value`.
std::string ToString(const Scalar& value);

// Reads one element of a real type. Signed types and bool give int64_t, unsigned ones uint64_t,
// floats double. A complex element is two elements of PartOf(type).
Scalar ReadElement(DType type, const std::byte* source);

// Writes one element of a real type. A float type rounds to the nearest value, ties to even.
// bool and the integer types refuse a value that they cannot hold exactly.
absl::Status WriteElement(DType type, const Scalar& value, std::byte* destination);

// The bits of f16, bf16 and the 8-bit floats, to and from double, rounding once.
double DecodeSmallFloat(DType type, uint16_t bits);
uint16_t EncodeSmallFloat(DType type, double value);

}  // namespace warpfold
