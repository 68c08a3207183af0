// Tensors in host memory.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "common/dtype.h"
#include "common/layout.h"

namespace warpfold {

// A tensor without its data.
struct TensorType {
  DType dtype = DType::kF32;
  Layout layout;
};

// Borrows little-endian elements, at any alignment.
struct TensorView {
  DType dtype = DType::kF32;
  Layout layout;
  std::span<const std::byte> bytes;
};

// Owns its elements. They are held in a string so that they move in and out of messages uncopied.
struct Tensor {
  DType dtype = DType::kF32;
  Layout layout;
  std::string bytes;

  TensorView view() const { return {dtype, layout, std::as_bytes(std::span(bytes))}; }
};

}  // namespace warpfold
