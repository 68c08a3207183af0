#include "tests/devices/random.h"

#include <algorithm>
#include <cmath>

namespace warpfold::test {

using reference::Complex;
using reference::Real;

int64_t Random::Between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(bits_() % static_cast<uint64_t>(high - low + 1));
}

Real Random::Uniform(Real low, Real high) { return low + (high - low) * 0x1p-64L * bits_(); }

Complex Random::Element(DType type, Flavor flavor, int64_t length) {
  length = std::max<int64_t>(length, 1);
  if (IsFloat(type)) return Float(type, flavor, length);
  if (!IsComplex(type)) return Integer(type, flavor, length);
  if (flavor == Flavor::kNearOne) return std::polar(1.0L, Uniform(0, 7));
  return {Float(PartOf(type), flavor, length), Float(PartOf(type), flavor, length)};
}

Real Random::Float(DType type, Flavor flavor, int64_t length) {
  const Real sign = Pick({-1, 1});
  switch (flavor) {
    case Flavor::kSmooth:
      break;
    case Flavor::kTied:
      return sign * Between(0, 3);
    case Flavor::kPositive:
      return OneIn(2 * length) ? 0 : Uniform(0, 1);
    case Flavor::kNearOne:
      return sign * (OneIn(length / 16 + 1) ? Uniform(0.5, 1.6) : 1);
    case Flavor::kSparse:
      return sign * (OneIn(length) ? Uniform(1, 4) : 0);
    case Flavor::kExtreme: {
      const Real highest = type == DType::kF64 ? 0x1p120L : reference::Highest(type);
      const Real tiniest = type == DType::kF64 ? 0x1p-120L : reference::Tiniest(type);
      return sign *
             Pick({highest, highest * Uniform(0, 1), tiniest, tiniest * Uniform(1, 99), 1.0L});
    }
    case Flavor::kSpecial:
      if (OneIn(length)) return Pick({reference::kNaN, reference::kInf, -reference::kInf});
      break;
  }
  return sign * Uniform(0, 4);
}

Real Random::Integer(DType type, Flavor flavor, int64_t length) {
  const Real sign = IsSigned(type) ? Pick({-1, 1}) : 1;
  const Real lowest = reference::Lowest(type);
  const Real highest = reference::Highest(type);
  switch (flavor) {
    case Flavor::kSmooth:
      return type == DType::kBool ? Pick({0, 0, 0, 1, 2, 128}) : reference::Wrap(type, bits_());
    case Flavor::kTied:
      return sign * Between(0, 3);
    case Flavor::kPositive:
      return Between(1, 100);
    case Flavor::kNearOne:
      return sign * Pick({1, 1, 3, 5});
    case Flavor::kSparse:
      return OneIn(length) ? sign * Between(1, 100) : 0;
    case Flavor::kExtreme:
      return Pick({lowest, lowest + 1, highest - 1, highest});
    case Flavor::kSpecial:
      break;
  }
  return OneIn(length) ? Pick({lowest, highest, 0.0L}) : sign * Between(1, 100);
}

}  // namespace warpfold::test
