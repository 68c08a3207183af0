// One number type that holds every element of every tensor exactly, and conversions from it.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>

#include "common/dtype.h"
#include "common/element.h"

namespace warpfold::reference {

using Real = long double;
using Complex = std::complex<Real>;

static_assert(std::numeric_limits<Real>::digits >= 64, "64-bit integers must stay exact");

inline constexpr Real kInf = std::numeric_limits<Real>::infinity();
inline constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();

Real ToReal(const Scalar& value);
std::string ToText(Real value);

// The ends of a real type's finite range, and its least positive value.
Real Lowest(DType type);
Real Highest(DType type);
Real Tiniest(DType type);

// The gap between neighbouring values of a float type around the finite `value`.
Real Ulp(DType type, Real value);

// A float type takes the nearest value, ties to even. An integer type truncates and saturates,
// with NaN as 0. bool takes whether the value is nonzero.
Real Convert(DType type, Real value);

// An integer's two's complement, and the value that its low bits have in an integer type.
uint64_t BitsOf(Real integer);
Real Wrap(DType type, uint64_t bits);

Complex Load(DType type, const std::byte* source);

// Writes Convert(type, value) in the least expected way that is legal: NaN gets a sign and a
// payload, and a true bool gets its magnitude as its byte.
void Store(DType type, Complex value, std::byte* destination);

}  // namespace warpfold::reference
