// Tensors and numbers, to and from their messages. An encoder that is given its message expects an
// empty one, which may be on an arena.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/element.h"
#include "common/request.h"
#include "common/tensor.h"
#include "warpfold/v1/tensor.pb.h"

namespace warpfold::codec {

// How a message carries a result's elements: as `data`, as numbers, or in later chunks.
enum class Form { kBytes, kList, kStreamed };

// The elements of decoded lists. Their addresses survive a move.
using Lists = std::vector<std::unique_ptr<std::string>>;

v1::Scalar Encode(const Scalar& value);
absl::StatusOr<Scalar> Decode(const v1::Scalar& message);

v1::TensorType Encode(const TensorType& type);
absl::StatusOr<TensorType> DecodeType(const v1::TensorType& message);

// The same elements, without the bytes before the lowest one and after the highest. Refuses a view
// that leaves its bytes.
absl::StatusOr<TensorView> TrimToFootprint(const TensorView& view);

absl::Status Encode(const ResidentView& view, v1::ResidentView& message);
absl::StatusOr<ResidentView> Decode(const v1::ResidentView& message);

// Copies a TensorView's bytes.
absl::Status Encode(const Operand& operand, v1::Tensor& message);

// A TensorView is known to lie inside its bytes, which it borrows from `message` or from `lists`.
absl::StatusOr<Operand> DecodeOperand(const v1::Tensor& message, Lists& lists);

// A result, or the header of a download. Form::kBytes moves the bytes; Form::kStreamed needs none.
void Encode(Tensor tensor, Form form, v1::Tensor& message);

// Moves the bytes out of `message`. In Form::kStreamed there are none yet, and the layout is known
// to be dense. `form` must not be Form::kList.
absl::StatusOr<Tensor> DecodeResult(v1::Tensor& message, Form form = Form::kBytes);

}  // namespace warpfold::codec
