// Tensors to and from arrays of C++ numbers.
#pragma once

#include <algorithm>
#include <bit>
#include <complex>
#include <cstdint>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/dtype.h"
#include "common/status.h"
#include "common/tensor.h"

namespace warpfold {

// The element type whose bytes are those of a T.
template <typename T>
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr DType kOneByte = std::is_signed_v<T> ? DType::kI8 : DType::kU8;
    return static_cast<DType>(static_cast<int>(kOneByte) + std::countr_zero(sizeof(T)));
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::kF32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::kF64;
  } else if constexpr (std::is_same_v<T, std::complex<float>>) {
    return DType::kC64;
  } else {
    static_assert(std::is_same_v<T, std::complex<double>>, "no element type has these bytes");
    return DType::kC128;
  }
}

// Borrows `elements` as a tensor. Strides and offset count elements; the default is row-major.
template <std::ranges::contiguous_range Range>
TensorView View(const Range& elements, Shape shape, std::vector<int64_t> strides = {},
                int64_t offset = 0) {
  return {DTypeOf<std::ranges::range_value_t<Range>>(),
          {std::move(shape), std::move(strides), offset},
          std::as_bytes(std::span(elements))};
}

// Borrows `elements` as a tensor of one axis.
template <std::ranges::contiguous_range Range>
TensorView View(const Range& elements) {
  return View(elements, {std::ranges::ssize(elements)});
}

// Copies a result's elements, in the order of its bytes. T must be the result's own type.
template <typename T>
absl::StatusOr<std::vector<T>> ToVector(const Tensor& tensor) {
  if (tensor.dtype != DTypeOf<T>()) {
    return Invalid("the tensor holds ", Name(tensor.dtype), ", not ", Name(DTypeOf<T>()));
  }
  if constexpr (std::is_same_v<T, bool>) {
    return std::vector<bool>(tensor.bytes.begin(), tensor.bytes.end());
  } else {
    std::vector<T> elements(tensor.bytes.size() / sizeof(T));
    std::copy_n(tensor.bytes.data(), elements.size() * sizeof(T),
                reinterpret_cast<char*>(elements.data()));
    return elements;
  }
}

}  // namespace warpfold
