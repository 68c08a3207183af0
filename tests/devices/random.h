// Seeded choices and tensor elements, the same with every standard library.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>
#include <utility>
#include <vector>

#include "common/dtype.h"
#include "tests/reference/numbers.h"

namespace warpfold::test {

// Each kind of data makes some operations' answers hard, where the other kinds make them trivial.
enum class Flavor {
  kSmooth,    // Both signs, with every bit of the significand in use.
  kTied,      // A few small integers, with both zeros.
  kPositive,  // At most 1 for floats, so that logarithms of sums and entropies exist.
  kNearOne,   // Products neither vanish nor overflow; integers are odd.
  kSparse,    // Zeros, but for about one element in a slice.
  kExtreme,   // The ends of the range. f64 stops at 2^120, so that no intermediate overflows.
  kSpecial,   // Smooth, but for about one NaN or infinity in a slice.
};

inline constexpr std::array kAllFlavors = {Flavor::kSmooth,  Flavor::kTied,   Flavor::kPositive,
                                           Flavor::kNearOne, Flavor::kSparse, Flavor::kExtreme,
                                           Flavor::kSpecial};

class Random {
 public:
  explicit Random(uint64_t seed) : bits_(seed) {}

  // Both ends are included.
  int64_t Between(int64_t low, int64_t high);
  reference::Real Uniform(reference::Real low, reference::Real high);
  bool OneIn(int64_t n) { return Between(1, n) == 1; }

  template <typename List>
  auto Pick(const List& list) {
    return std::data(list)[Between(0, std::ssize(list) - 1)];
  }
  template <typename T>
  T Pick(std::initializer_list<T> list) {
    return Pick<std::initializer_list<T>>(list);
  }

  template <typename T>
  void Shuffle(std::vector<T>& list) {
    for (int64_t k = std::ssize(list) - 1; k > 0; --k) std::swap(list[k], list[Between(0, k)]);
  }

  // A value for an element of a slice of `length`. Storing it rounds or saturates it.
  reference::Complex Element(DType type, Flavor flavor, int64_t length);

 private:
  reference::Real Float(DType type, Flavor flavor, int64_t length);
  reference::Real Integer(DType type, Flavor flavor, int64_t length);

  std::mt19937_64 bits_;
};

}  // namespace warpfold::test
