// Transposes short rows in registers.
#pragma once

#include <llvm/Analysis/VectorUtils.h>

#include <algorithm>
#include <vector>

#include "server/cpu/codegen/step_builder.h"

namespace warpfold::cpu {

// Rows of `width` elements that lie end to end, one for each lane of `vector`. Each column is
// written as if it were the only one, and LLVM shares the loads and the shuffles that are equal.
class ShortRows {
 public:
  ShortRows(llvm::IRBuilder<>& b, llvm::VectorType* vector, int width)
      : b_(b),
        element_(vector->getElementType()),
        size_(static_cast<int>(element_->getScalarSizeInBits()) / 8),
        lanes_(static_cast<int>(vector->getElementCount().getFixedValue())),
        width_(width) {}

  llvm::Value* Column(llvm::Value* rows, int column) {
    const bool has_squares = width_ * size_ > kSideBytes && lanes_ * size_ >= 2 * kSideBytes;
    return has_squares ? BySquares(rows, column) : ByHalving(rows, column);
  }

 private:
  static constexpr int kSideBytes = 16;  // Shuffles are cheapest within so many bytes.

  llvm::Value* Load(llvm::Value* rows, int first, int count) {
    return b_.CreateAlignedLoad(llvm::FixedVectorType::get(element_, count),
                                b_.CreateConstGEP1_32(element_, rows, first), kUnaligned);
  }

  // The first shuffles each keep every other element.
  llvm::Value* ByHalving(llvm::Value* rows, int column) {
    llvm::Value* all = Load(rows, 0, lanes_ * width_);
    int width = width_;
    for (; width % 2 == 0 && width > 2; width /= 2, column /= 2) {
      all = b_.CreateShuffleVector(all, llvm::createStrideMask(column % 2, 2, lanes_ * width / 2));
    }
    return b_.CreateShuffleVector(all, llvm::createStrideMask(column, width, lanes_));
  }

  // The rows are cut into squares. Those that have the column are transposed side by side, each in
  // its own 16 bytes of the vectors.
  llvm::Value* BySquares(llvm::Value* rows, int column) {
    const int side = kSideBytes / size_;
    const int start = std::min(column / side * side, width_ - side);
    Values vectors(side);
    for (int row = 0; row < side; ++row) {
      Values pieces;
      for (int lane = row; lane < lanes_; lane += side) {
        pieces.push_back(Load(rows, lane * width_ + start, side));
      }
      vectors[row] = llvm::concatenateVectors(b_, pieces);
    }
    // Each round interleaves pairs of vectors, and keeps the half that has the column.
    for (int pairs = side / 2; pairs >= 1; pairs /= 2) {
      const int half = ((column - start) & pairs) == 0 ? 0 : side / 2;
      std::vector<int> mask(lanes_);
      for (int k = 0; k < lanes_; ++k) {
        mask[k] = k % 2 * lanes_ + k / side * side + half + k % side / 2;
      }
      for (int k = 0; k < pairs; ++k) {
        vectors[k] = b_.CreateShuffleVector(vectors[k], vectors[k + pairs], mask);
      }
    }
    return vectors[0];
  }

  llvm::IRBuilder<>& b_;
  llvm::Type* const element_;
  const int size_;
  const int lanes_;
  const int width_;
};

}  // namespace warpfold::cpu
