// Bytes and tensors that keep their storage alive, be it a mapped file or a buffer.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "common/tensor.h"

namespace warpfold::cli {

struct SharedBytes {
  static SharedBytes Own(std::string bytes) {
    auto owner = std::make_shared<const std::string>(std::move(bytes));
    return {*owner, owner};
  }

  // The range must lie within `data`.
  SharedBytes Slice(size_t offset, size_t size) const {
    return {data.substr(offset, size), owner, mapped};
  }

  std::string_view data;
  std::shared_ptr<const void> owner;
  bool mapped = false;  // Whether they are pages of a file.
};

struct Array {
  TensorView view() const { return {dtype, layout, std::as_bytes(std::span(bytes.data))}; }

  DType dtype = DType::kF32;
  Layout layout;
  SharedBytes bytes;  // Little-endian, at any alignment.
};

}  // namespace warpfold::cli
