// Tensors and numbers, to and from their messages.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/element.h"
#include "common/tensor.h"
#include "warpfold/v1/tensor.pb.h"

namespace warpfold::codec {

// How a message carries a tensor's elements.
enum class Form { kBytes, kList };

Form FormOf(const v1::Tensor& message);

v1::Scalar Encode(const Scalar& value);
absl::StatusOr<Scalar> Decode(const v1::Scalar& message);

v1::TensorType Encode(const TensorType& type);
absl::StatusOr<TensorType> DecodeType(const v1::TensorType& message);

// The same elements, without the bytes before the lowest one and after the highest. Refuses a view
// that leaves its bytes.
absl::StatusOr<TensorView> TrimToFootprint(const TensorView& view);

// Copies the view's bytes.
v1::Tensor Encode(const TensorView& view);

// In Form::kBytes the bytes are moved.
v1::Tensor Encode(Tensor tensor, Form form);

// A decoded input, whose layout is known to lie inside its bytes.
struct Input {
  TensorView view;                      // Borrows from the message's `data`, or from `listed`.
  std::unique_ptr<std::string> listed;  // The elements of a list. Their address survives a move.
};

absl::StatusOr<Input> DecodeInput(const v1::Tensor& message);

// Moves the bytes out of `message`, which must be in Form::kBytes.
absl::StatusOr<Tensor> DecodeResult(v1::Tensor& message);

}  // namespace warpfold::codec
