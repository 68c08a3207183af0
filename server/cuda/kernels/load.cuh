// Finding and reading elements.
#pragma once

#include "arguments.cuh"
#include "operations.cuh"

namespace warpfold::kernel {

// A position in every operand. What a kernel does not use, the compiler drops.
template <typename Index>
struct Cursor {
  Index at[kOperands];

  WF_DEVICE Cursor Along(const Loop& loop, Index steps) const {
    Cursor moved;
#pragma unroll
    for (int k = 0; k < kOperands; ++k) moved.at[k] = at[k] + steps * Index(loop.strides[k]);
    return moved;
  }

  // Moves to iteration `flat` of the first kCount of `loops`.
  template <int kCount>
  WF_DEVICE Cursor Into(const Loop* loops, Index flat) const {
    if constexpr (kCount == 0) {
      return *this;
    } else if constexpr (kCount == 1) {
      return Along(loops[0], flat);
    } else {
      const Loop& inner = loops[kCount - 1];
      const Index outer = flat / Index(inner.extent);
      return Along(inner, flat - outer * Index(inner.extent))
          .template Into<kCount - 1>(loops, outer);
    }
  }
};

// How a pack's elements lie in memory. This picks the loads, never which thread gets an element.
enum class Access {
  kPacked,  // Side by side, and aligned to the size of the pack.
  kBroadcast,
  kStrided,
};

template <typename T, int kCount>
struct Array {
  T items[kCount];
};

template <int kBytes>
struct alignas(kBytes) Words {
  u32 words[kBytes / 4];
};

template <typename T, int kCount, Access kAccess, typename Index>
WF_DEVICE Array<T, kCount> LoadPack(const void* input, Index at, Index stride) {
  const T* first = static_cast<const T*>(input) + at;
  constexpr int kBytes = kCount * sizeof(T);
  if constexpr (kAccess == Access::kPacked && kCount > 1 && kBytes >= 4) {
    const Words<kBytes> words = *reinterpret_cast<const Words<kBytes>*>(first);
    return BitCast<Array<T, kCount>>(words);
  } else {
    const Index step = kAccess == Access::kStrided ? stride : kAccess == Access::kPacked ? 1 : 0;
    Array<T, kCount> pack;
#pragma unroll
    for (int k = 0; k < kCount; ++k) pack.items[k] = first[k * step];
    return pack;
  }
}

// The index `i` of each element of a tile, which is made of packs of kPack elements.
template <int kPack>
struct Indexer {
  u64 first;
  u64 pack_step;
  u64 element_step;
  u32 skipped = 0;  // Elements before this tile's first.

  WF_DEVICE i64 operator()(i32 position) const {
    const u32 k = u32(position) + skipped;
    return i64(first + k / kPack * pack_step + k % kPack * element_step);
  }
};

}  // namespace warpfold::kernel
