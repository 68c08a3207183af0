// How streamed inputs, and large ones in shared memory, are cut into blocks, each small enough to
// reduce while the next one arrives.
//
// A block has one position on each axis before the cut axis, a run of positions on that axis, and
// every position on the axes after it. So its bytes are the next ones in each stream, and its
// outputs are neighbours. The cut depends on shapes alone, so chunk sizes never change a result.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/request.h"
#include "server/device/grouping/grouping.h"

namespace warpfold {

// How many bytes one tensor may be sent ahead of another.
inline constexpr int64_t kLongestLead = int64_t{64} << 20;

// Starts the name of each region of GPU memory. No name of shared memory has a slash.
inline constexpr const char* kGpuRegionPrefix = "gpu/";

inline bool IsOnGpu(const SharedView& view) { return view.region.starts_with(kGpuRegionPrefix); }

// Whether the operand is in a region of the host's memory.
bool IsInSharedMemory(const Operand& operand);

bool IsStreamed(const Operand& operand);

// Whether the operand is streamed, and has as many rows as are sent.
bool IsOpenEnded(const Operand& operand);

struct BlockCut {
  // A tensor that comes in blocks. Other streamed ones are needed whole. A shared one has only
  // `tensor` and `position_bytes`, since its own layout says where its blocks lie.
  struct Split {
    // Where a block's elements lie in the bytes that it is given. `own` is the tensor's shape.
    Layout LayoutOfBlock(Shape own, std::span<const int64_t> origin, const Shape& block) const;

    int tensor = 0;         // Its number in the stream.
    int64_t row_bytes = 0;  // For each position on the first axis.

    // For each position on the cut axis. It is 0 if the blocks of a row read the same bytes again,
    // as they do when the tensor is broadcast. Each of them is then given the whole row.
    int64_t position_bytes = 0;
  };

  std::vector<Split> Splits() const;  // The inputs', and then the ids'.
  Shape ShapeAt(std::span<const int64_t> origin) const;
  void Advance(std::span<int64_t> origin) const;            // To the next block's.
  int64_t NumberOf(std::span<const int64_t> origin) const;  // The first block's is 0.

  Shape shape;  // Of the whole. If it is open-ended, it has the most rows that there can be.
  bool open_ended = false;
  bool shared = false;  // Whether the split tensors are in shared memory, and not streamed.
  size_t axis = 0;
  int64_t run = 0;
  std::array<std::optional<Split>, kMaxInputs> inputs;
  std::optional<Split> ids;
};

// Gives nothing if the streamed inputs are small, or if the largest of them is read more than once.
// Blocks have about `block_bytes` of that one, or more if there are very many groups.
absl::StatusOr<std::optional<BlockCut>> ChooseBlockCut(const ReduceRequest& request,
                                                       const Problem& problem,
                                                       const std::optional<GroupKeys>& keys,
                                                       int64_t block_bytes);

// For a device that cannot read shared memory in place, and whose working budget is
// `working_bytes`. `types` are the inputs'. Gives nothing if the shared inputs are better copied
// whole, or if the axes of the largest do not lie in memory in row-major order.
std::optional<BlockCut> ChooseSharedCut(const ReduceRequest& request,
                                        std::span<const TensorType> types, const Shape& shape,
                                        const std::optional<GroupKeys>& keys, int64_t block_bytes,
                                        int64_t working_bytes);

}  // namespace warpfold
