#include "server/cpu/selection/passes.h"

#include <algorithm>
#include <cstring>
#include <limits>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace warpfold::cpu {
namespace {

// The part of the target that is still to be filled. Low keys go to its start, and others to its
// end. A key is stored at both, since a branch on it would be a toss-up.
template <typename Key>
struct Gap {
  void Place(std::span<const Key> keys, Key pivot) {
    for (const Key key : keys) {
      *begin = end[-1] = key;
      const int64_t low = key < pivot ? 1 : 0;
      begin += low;
      end += low - 1;
    }
  }

  Key* begin;
  Key* end;
};

template <typename Key>
Sifted SiftSingly(std::span<const Key> keys, Key low, Key high, Key* to) {
  Sifted sifted;
  for (const Key key : keys) {
    to[sifted.inside] = key;
    sifted.below += key < low ? 1 : 0;
    sifted.inside += (key <= high ? 1 : 0) - (key < low ? 1 : 0);
  }
  return sifted;
}

// Compares every key with every other, which takes no branch. It is inlined, so that it has the
// instructions of a caller whose vectors have kBytes.
template <size_t kBytes, typename Key>
[[gnu::always_inline]] inline void CompareAll(const FewKeys<Key>& keys,
                                              std::span<const int64_t> ranks, Key* found) {
  using Vector [[gnu::vector_size(kBytes)]] = Key;
  constexpr size_t kVectors = sizeof(keys) / kBytes;
  constexpr Key kLowest = std::numeric_limits<Key>::min();
  // NOLINTBEGIN(modernize-avoid-c-arrays): a template argument would lose the attribute.
  Vector own[kVectors];
  Vector below[kVectors] = {};
  // NOLINTEND(modernize-avoid-c-arrays)
  std::memcpy(own, keys.data(), sizeof(own));
  for (const Key other : keys) {
#pragma GCC unroll 16
    for (size_t k = 0; k < kVectors; ++k) below[k] -= other < own[k];
  }
  for (const int64_t rank : ranks) {
    Vector best = Vector{} + kLowest;
#pragma GCC unroll 16
    for (size_t k = 0; k < kVectors; ++k) {
      const Vector greater = own[k] > best ? own[k] : best;
      best = below[k] <= static_cast<Key>(rank) ? greater : best;
    }
    std::array<Key, kBytes / sizeof(Key)> lanes;
    std::memcpy(lanes.data(), &best, kBytes);
    Key greatest = kLowest;
    for (const Key lane : lanes) greatest = std::max(greatest, lane);
    *found++ = greatest;
  }
}

// It is inlined for the same reason.
template <size_t kBytes>
[[gnu::always_inline]] inline void CompareRows(const uint64_t* keys, int64_t squares,
                                               uint64_t* to) {
  using Vector [[gnu::vector_size(kBytes)]] = uint64_t;
  constexpr int64_t kLanes = kBytes / sizeof(uint64_t);
  for (int64_t column = 0; column < squares * kSquareSide; column += kLanes) {
    const uint64_t* top =
        keys + (column - column % kSquareSide) * kSquareSide + column % kSquareSide;
    Vector best = {};
#pragma GCC unroll 8
    for (int64_t row = 0; row < kSquareSide; ++row) {
      Vector own;
      std::memcpy(&own, top + row * kSquareSide, kBytes);
      best = own > best ? own : best;
    }
    std::memcpy(to + column, &best, kBytes);
  }
}

#ifdef __x86_64__
constexpr int kVectorWords = 8;

// For each set of lanes, the order of a vector's 32-bit words that puts those lanes first.
template <int kLanes>
constexpr auto OrdersOfWords() {
  std::array<std::array<int32_t, kVectorWords>, 1 << kLanes> orders = {};
  for (unsigned lanes = 0; lanes < orders.size(); ++lanes) {
    auto next = orders[lanes].begin();
    for (const unsigned in_set : {1, 0}) {
      for (int word = 0; word < kVectorWords; ++word) {
        if ((lanes >> (word * kLanes / kVectorWords) & 1) == in_set) *next++ = word;
      }
    }
  }
  return orders;
}

template <typename Key>
[[gnu::target("avx2")]] unsigned LanesBelow(__m256i vector, Key pivot) {
  if constexpr (sizeof(Key) == 4) {
    return _mm256_movemask_ps(
        _mm256_castsi256_ps(_mm256_cmpgt_epi32(_mm256_set1_epi32(pivot), vector)));
  } else {
    return _mm256_movemask_pd(
        _mm256_castsi256_pd(_mm256_cmpgt_epi64(_mm256_set1_epi64x(pivot), vector)));
  }
}

template <int kLanes>
[[gnu::target("avx2")]] __m256i WithLanesFirst(__m256i vector, unsigned lanes) {
  alignas(__m256i) static constexpr auto kOrders = OrdersOfWords<kLanes>();
  return _mm256_permutevar8x32_epi32(
      vector, _mm256_load_si256(reinterpret_cast<const __m256i*>(&kOrders[lanes])));
}

// As Gap::Place, a vector at a time. The odd keys go first. The gap is then always a whole number
// of vectors, so neither store can spoil the other.
template <typename Key>
[[gnu::target("avx2,popcnt")]] Key* PlaceVectors(std::span<const Key> keys, Key pivot,
                                                 Gap<Key> gap) {
  constexpr int kLanes = sizeof(__m256i) / sizeof(Key);
  const size_t odd = keys.size() % kLanes;
  gap.Place(keys.first(odd), pivot);
  for (size_t k = odd; k < keys.size(); k += kLanes) {
    const __m256i vector = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(&keys[k]));
    const unsigned low = LanesBelow(vector, pivot);
    const __m256i ordered = WithLanesFirst<kLanes>(vector, low);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(gap.begin), ordered);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(gap.end - kLanes), ordered);
    const int64_t count = __builtin_popcountll(low);
    gap.begin += count;
    gap.end += count - kLanes;
  }
  return gap.begin;
}

template <typename Key>
[[gnu::target("avx2,popcnt")]] Sifted SiftVectors(std::span<const Key> keys, Key low, Key high,
                                                  Key* to) {
  constexpr int kLanes = sizeof(__m256i) / sizeof(Key);
  const size_t odd = keys.size() % kLanes;
  constexpr unsigned kAll = (1U << kLanes) - 1;
  const bool bounded = high < std::numeric_limits<Key>::max();
  const Key past = bounded ? high + 1 : high;
  Sifted sifted = SiftSingly(keys.first(odd), low, high, to);
  for (size_t k = odd; k < keys.size(); k += kLanes) {
    const __m256i vector = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(&keys[k]));
    const unsigned below = LanesBelow(vector, low);
    const unsigned inside = (bounded ? LanesBelow(vector, past) : kAll) & ~below;
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + sifted.inside),
                        WithLanesFirst<kLanes>(vector, inside));
    sifted.below += __builtin_popcount(below);
    sifted.inside += __builtin_popcount(inside);
  }
  return sifted;
}

[[gnu::target("avx512f,popcnt")]] Sifted SiftWideVectors(std::span<const int32_t> keys, int32_t low,
                                                         int32_t high, int32_t* to) {
  constexpr size_t kLanes = 16;
  const __m512i lows = _mm512_set1_epi32(low);
  const __m512i highs = _mm512_set1_epi32(high);
  int64_t not_below = 0;
  int32_t* end = to;
  size_t k = 0;
  for (; k + kLanes <= keys.size(); k += kLanes) {
    const __m512i vector = _mm512_loadu_si512(&keys[k]);
    const __mmask16 from_low = _mm512_cmpge_epi32_mask(vector, lows);
    const __mmask16 inside = _mm512_mask_cmple_epi32_mask(from_low, vector, highs);
    _mm512_storeu_si512(end, _mm512_mask_compress_epi32(vector, inside, vector));
    not_below += __builtin_popcount(from_low);
    end += __builtin_popcount(inside);
  }
  const __mmask16 odd = (1U << (keys.size() - k)) - 1;
  const __m512i vector = _mm512_maskz_loadu_epi32(odd, keys.data() + k);
  const __mmask16 from_low = _mm512_mask_cmpge_epi32_mask(odd, vector, lows);
  const __mmask16 inside = _mm512_mask_cmple_epi32_mask(from_low, vector, highs);
  _mm512_mask_storeu_epi32(end, odd, _mm512_mask_compress_epi32(vector, inside, vector));
  return {std::ssize(keys) - not_below - __builtin_popcount(from_low),
          end - to + __builtin_popcount(inside)};
}

template <typename Key>
[[gnu::target("avx2")]] void CompareAllInVectors(const FewKeys<Key>& keys,
                                                 std::span<const int64_t> ranks, Key* found) {
  CompareAll<32>(keys, ranks, found);
}

template <typename Key>
[[gnu::target("avx512f")]] void CompareAllInWideVectors(const FewKeys<Key>& keys,
                                                        std::span<const int64_t> ranks,
                                                        Key* found) {
  CompareAll<64>(keys, ranks, found);
}

[[gnu::target("avx2")]] void CompareRowsInVectors(const uint64_t* keys, int64_t squares,
                                                  uint64_t* to) {
  CompareRows<32>(keys, squares, to);
}

[[gnu::target("avx512f")]] void CompareRowsInWideVectors(const uint64_t* keys, int64_t squares,
                                                         uint64_t* to) {
  CompareRows<64>(keys, squares, to);
}
#endif

}  // namespace

template <typename Key>
int64_t Partition(std::span<const Key> keys, Key pivot, Key* to) {
  Gap<Key> gap = {to, to + keys.size()};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return PlaceVectors(keys, pivot, gap) - to;
#endif
  gap.Place(keys, pivot);
  return gap.begin - to;
}

template <typename Key>
Sifted Sift(std::span<const Key> keys, Key low, Key high, Key* to) {
#ifdef __x86_64__
  if constexpr (sizeof(Key) == 4) {
    if (__builtin_cpu_supports("avx512f")) return SiftWideVectors(keys, low, high, to);
  }
  if (__builtin_cpu_supports("avx2")) return SiftVectors(keys, low, high, to);
#endif
  return SiftSingly(keys, low, high, to);
}

void GreatestOfColumns(const uint64_t* keys, int64_t squares, uint64_t* to) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return CompareRowsInWideVectors(keys, squares, to);
  if (__builtin_cpu_supports("avx2")) return CompareRowsInVectors(keys, squares, to);
#endif
  CompareRows<16>(keys, squares, to);
}

template <typename Key>
void SelectAmongFew(const FewKeys<Key>& keys, std::span<const int64_t> ranks, Key* found) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return CompareAllInWideVectors(keys, ranks, found);
  if (__builtin_cpu_supports("avx2")) return CompareAllInVectors(keys, ranks, found);
#endif
  CompareAll<16>(keys, ranks, found);
}

template int64_t Partition(std::span<const int32_t>, int32_t, int32_t*);
template int64_t Partition(std::span<const int64_t>, int64_t, int64_t*);
template Sifted Sift(std::span<const int32_t>, int32_t, int32_t, int32_t*);
template Sifted Sift(std::span<const int64_t>, int64_t, int64_t, int64_t*);
template void SelectAmongFew(const FewKeys<int32_t>&, std::span<const int64_t>, int32_t*);
template void SelectAmongFew(const FewKeys<int64_t>&, std::span<const int64_t>, int64_t*);

}  // namespace warpfold::cpu
