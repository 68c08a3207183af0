// A tensor that the engine can read now, on a device or in the host's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>

#include "common/tensor.h"
#include "server/engine/station.h"

namespace warpfold {

// The address of a byte, and whose memory it is in.
struct Place {
  Station* station = nullptr;  // Null for the host.
  Address address = 0;

  static Place OnHost(const void* pointer) { return {nullptr, reinterpret_cast<Address>(pointer)}; }
  Place operator+(int64_t bytes) const { return {station, address + bytes}; }
};

// Copies between any two memories. The ranges must not overlap. A stop ends the wait for a stream,
// and a long copy part way.
absl::Status Move(Place from, Place to, int64_t bytes, const std::stop_token& stop);

struct Array {
  DType dtype = DType::kF32;
  Layout layout;                 // Already checked.
  Place base;                    // Element 0 of the buffer. On a device it is aligned for any load.
  std::shared_ptr<Block> block;  // Keeps device memory alive. Host memory is only borrowed.

  // A dense array in new memory, with room for at least `capacity` bytes.
  static absl::StatusOr<Array> Allocate(Station& station, Pool pool, DType dtype, Layout layout,
                                        int64_t capacity = 0);

  // The same buffer seen through `view`, which must stay within its first `bytes`.
  absl::StatusOr<Array> View(Layout view, int64_t bytes) const;

  // The part of this array that is broadcast to the block of `shape` at `origin`.
  Array Part(std::span<const int64_t> origin, const Shape& shape) const;

  // Of all the elements, as if they were dense.
  int64_t bytes() const;

  // Whether the elements lie side by side in row-major order, from first() on.
  bool dense() const;
  Place first() const { return base + layout.offset * SizeOf(dtype); }
};

}  // namespace warpfold
