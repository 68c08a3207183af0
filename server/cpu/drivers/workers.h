// What the loops around generated code have in common: their threads and their scratch memory.
#pragma once

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "server/plan/plan.h"

namespace warpfold::cpu {

inline constexpr int64_t kCacheLine = 64;

struct alignas(kCacheLine) Line {
  std::array<std::byte, kCacheLine> bytes;
};

// Uninitialised memory that starts on a cache line.
class Scratch {
 public:
  explicit Scratch(int64_t bytes)
      : lines_(std::make_unique_for_overwrite<Line[]>(CeilDiv(bytes, kCacheLine))) {
    // Small pages would cost more to fault in and to look up than the states cost to update.
    constexpr int64_t kHugePage = 2 << 20;
    if (bytes < 4 * kHugePage) return;
    const auto lead = static_cast<int64_t>(-std::bit_cast<uintptr_t>(data()) % kHugePage);
    madvise(data() + lead, (bytes - lead) / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
  std::byte* data() const { return reinterpret_cast<std::byte*>(lines_.get()); }

 private:
  std::unique_ptr<Line[]> lines_;
};

// The distance between the fields of so many states. An odd number of lines keeps them out of each
// other's cache sets.
constexpr int64_t FieldPitch(int64_t states) {
  return (CeilDiv(states * 8, kCacheLine) | 1) * kCacheLine;
}

// Calls body(begin, end) on ranges that cover `items` items of about `elements` elements each.
template <typename Body>
void Spread(tbb::task_arena& arena, int64_t items, int64_t elements, const Body& body) {
  // Less work than this is done sooner than another thread wakes.
  constexpr int64_t kGrainElements = 1 << 16;

  // Nor do a few grains repay it: a woken thread then spins, and takes a core from the network.
  constexpr int64_t kFewGrains = 4;

  const int64_t grain = CeilDiv(kGrainElements, std::max<int64_t>(elements, 1));
  if (items <= grain || items * elements <= kFewGrains * kGrainElements) return body(0, items);
  arena.execute([&] {
    tbb::parallel_for(tbb::blocked_range<int64_t>(0, items, grain),
                      [&](const auto& range) { body(range.begin(), range.end()); });
  });
}

}  // namespace warpfold::cpu
