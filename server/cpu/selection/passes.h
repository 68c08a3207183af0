// The passes over an array of keys that a selection is made of. They use AVX2 or AVX-512 where the
// processor has that. A Key is int32_t or int64_t, and `to` must have room for all and not overlap
// them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace warpfold::cpu {

// Copies the keys to `to`, with those below `pivot` first, and gives the number of those.
template <typename Key>
int64_t Partition(std::span<const Key> keys, Key pivot, Key* to);

struct Sifted {
  int64_t below = 0;
  int64_t inside = 0;
};

// Copies to `to` the keys from `low` to `high`, and counts those and the lower ones.
template <typename Key>
Sifted Sift(std::span<const Key> keys, Key low, Key high, Key* to);

// A square is 8 rows of 8 keys. For each of `squares`, writes the greatest key of each column.
inline constexpr int64_t kSquareSide = 8;
void GreatestOfColumns(const uint64_t* keys, int64_t squares, uint64_t* to);

inline constexpr size_t kFewKeys = 32;
template <typename Key>
using FewKeys = std::array<Key, kFewKeys>;

// Sets found[k] to the key that would be at ranks[k] if the keys were sorted. A negative rank gives
// the type's lowest value.
template <typename Key>
void SelectAmongFew(const FewKeys<Key>& keys, std::span<const int64_t> ranks, Key* found);

}  // namespace warpfold::cpu
