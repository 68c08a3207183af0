#include "tests/bench/plain_read.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_reduce.h>

#include <cstring>
#include <functional>

namespace warpfold::bench {
namespace {

constexpr size_t kPiece = size_t{64} << 10;

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
uint64_t
ReadPieces(const std::byte* first, size_t pieces) {
  using Vector __attribute__((vector_size(32))) = uint64_t;
  Vector even = {};
  Vector odd = {};
  for (size_t at = 0; at < pieces * kPiece; at += 2 * sizeof(Vector)) {
    Vector a;
    Vector b;
    std::memcpy(&a, first + at, sizeof(a));
    std::memcpy(&b, first + at + sizeof(a), sizeof(b));
    even ^= a;
    odd ^= b;
  }
  even ^= odd;
  return even[0] ^ even[1] ^ even[2] ^ even[3];
}

}  // namespace

uint64_t PlainRead(std::span<const std::byte> bytes) {
  return tbb::parallel_reduce(
      tbb::blocked_range<size_t>(0, bytes.size() / kPiece, 16), uint64_t{0},
      [&](const auto& range, uint64_t so_far) {
        return so_far ^ ReadPieces(&bytes[range.begin() * kPiece], range.size());
      },
      std::bit_xor());
}

}  // namespace warpfold::bench
