// Random well-typed expressions, and data that holds each type's extreme values.
#pragma once

#include <random>
#include <string>

#include "common/tensor.h"

namespace warpfold::test {

// A real-valued expression of x, y, i and the params c (a float) and k (an integer). It uses only
// operations that give the same bits everywhere.
std::string RandomExpression(std::mt19937_64& random, DType x, DType y);

// A vector of limits, zeros, infinities, NaNs, subnormals, small numbers and random bits.
Tensor ExtremeValues(std::mt19937_64& random, DType type, int64_t count);

}  // namespace warpfold::test
