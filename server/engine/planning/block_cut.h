// How streamed inputs are cut into blocks, each small enough to reduce while the next one arrives.
//
// A block has one position on each axis before the cut axis, a run of positions on that axis, and
// every position on the axes after it. So its bytes are the next ones in each stream, and its
// outputs are neighbours. The cut depends on shapes alone, so chunk sizes never change a result.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "common/request.h"

namespace warpfold {

bool IsStreamed(const Operand& operand);

// Whether the operand is streamed, and has as many rows as are sent.
bool IsOpenEnded(const Operand& operand);

struct BlockCut {
  struct Input {
    int64_t position_bytes = 0;  // For each position on the cut axis. 0 if it is not split.
    int64_t row_bytes = 0;       // For each position on the first axis.
  };

  // Whether a tensor comes in blocks. Other streamed ones are needed whole.
  bool Splits(int tensor) const {
    return tensor >= 0 && tensor < kMaxInputs && inputs[tensor].position_bytes > 0;
  }
  Shape ShapeAt(std::span<const int64_t> origin) const;
  void Advance(std::span<int64_t> origin) const;  // To the next block's.

  Shape shape;  // Of the whole. If it is open-ended, it has the most rows that there can be.
  bool open_ended = false;
  size_t axis = 0;
  int64_t run = 0;
  std::array<Input, kMaxInputs> inputs;
};

// `shape` is what the inputs broadcast to. Gives nothing if the streamed inputs are small, or if
// the largest of them is read more than once.
absl::StatusOr<std::optional<BlockCut>> ChooseBlockCut(std::span<const Operand> inputs, Shape shape,
                                                       int64_t block_bytes);

}  // namespace warpfold
