#include "proto/tensor_codec.h"

#include <cmath>
#include <span>
#include <type_traits>
#include <utility>

#include "common/status.h"
#include "proto/enums.h"

namespace warpfold::codec {
namespace {

template <typename Message>
Message WithType(DType dtype, const Layout& layout) {
  Message message;
  message.set_dtype(Encode(dtype));
  message.mutable_shape()->Add(layout.shape.begin(), layout.shape.end());
  message.mutable_strides()->Add(layout.strides.begin(), layout.strides.end());
  message.set_offset(layout.offset);
  return message;
}

template <typename Message>
absl::StatusOr<Layout> LayoutOf(const Message& message) {
  if (message.shape_size() > kMaxRank) {
    return Invalid("shape has rank ", message.shape_size(), "; the highest is ", kMaxRank);
  }
  if (message.strides_size() > kMaxRank) {
    return Invalid("strides has ", message.strides_size(), " entries; the most is ", kMaxRank);
  }
  return Layout{{message.shape().begin(), message.shape().end()},
                {message.strides().begin(), message.strides().end()},
                message.offset()};
}

template <typename Message>
absl::StatusOr<TensorType> TypeOf(const Message& message) {
  TensorType type;
  WF_ASSIGN_OR_RETURN(type.dtype, Within("dtype", Decode(message.dtype())));
  WF_ASSIGN_OR_RETURN(type.layout, LayoutOf(message));
  return type;
}

// From 2^53 up, a double may be the rounding of the integer that its sender wrote.
absl::Status CheckNotRounded(DType type, double number) {
  if (!IsInteger(type) || SizeOf(type) < 8 || !(std::abs(number) >= 0x1p53)) {
    return absl::OkStatus();
  }
  return Invalid(ToString(number), " may have been rounded; send integers of 2^53 or more in ",
                 IsSigned(type) ? "int_values" : "uint_values");
}

template <typename Number>
absl::Status WriteNumber(DType type, Number number, std::byte* destination) {
  if constexpr (std::is_floating_point_v<Number>) {
    WF_RETURN_IF_ERROR(CheckNotRounded(type, number));
  }
  return WriteElement(type, number, destination);
}

// `own_type` is the type of Number, which a message without a dtype gets.
template <typename Number>
absl::StatusOr<Input> DecodeList(const v1::Tensor& message, const char* field, DType own_type,
                                 const google::protobuf::RepeatedField<Number>& numbers) {
  DType dtype = own_type;
  if (message.dtype() != v1::DTYPE_UNSPECIFIED) {
    WF_ASSIGN_OR_RETURN(dtype, Within("dtype", Decode(message.dtype())));
  }
  const int parts = IsComplex(dtype) ? 2 : 1;
  if (numbers.size() % parts != 0) {
    return Invalid(field, " has ", numbers.size(), " numbers, but ", Name(dtype),
                   " needs pairs: re, im");
  }

  WF_ASSIGN_OR_RETURN(Layout layout, LayoutOf(message));
  if (layout.strides.empty() && layout.offset == 0) {
    if (layout.shape.empty()) layout.shape = {numbers.size() / parts};
    WF_ASSIGN_OR_RETURN(const int64_t count, ElementCount(layout.shape));
    if (count * parts != numbers.size()) {
      return Invalid("shape ", ShapeToString(layout.shape), " of ", Name(dtype), " needs ",
                     count * parts, " numbers but ", field, " has ", numbers.size());
    }
  } else if (layout.shape.empty()) {
    return Invalid("shape: not given; a list with strides or an offset needs one");
  }

  const size_t size = SizeOf(PartOf(dtype));
  auto listed = std::make_unique<std::string>(numbers.size() * size, '\0');
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(*listed));
  for (int k = 0; k < numbers.size(); ++k) {
    const absl::Status status = WriteNumber(PartOf(dtype), numbers[k], &bytes[k * size]);
    if (!status.ok()) return Within(absl::StrCat(field, "[", k, "]"), status);
  }
  return Input{{dtype, std::move(layout), bytes}, std::move(listed)};
}

absl::StatusOr<Input> DecodeElements(const v1::Tensor& message) {
  const int forms = int{message.has_data()} + int{!message.values().empty()} +
                    int{!message.int_values().empty()} + int{!message.uint_values().empty()};
  if (forms > 1) return Invalid("give only one of data, values, int_values and uint_values");
  if (message.has_data()) {
    WF_ASSIGN_OR_RETURN(TensorType type, TypeOf(message));
    return Input{{type.dtype, std::move(type.layout), std::as_bytes(std::span(message.data()))}};
  }
  if (!message.int_values().empty()) {
    return DecodeList(message, "int_values", DType::kI64, message.int_values());
  }
  if (!message.uint_values().empty()) {
    return DecodeList(message, "uint_values", DType::kU64, message.uint_values());
  }
  return DecodeList(message, "values", DType::kF64, message.values());
}

template <typename Number>
void FillList(const TensorView& view, google::protobuf::RepeatedField<Number>& numbers) {
  const DType part = PartOf(view.dtype);
  for (size_t at = 0; at < view.bytes.size(); at += SizeOf(part)) {
    numbers.Add(std::get<Number>(ReadElement(part, &view.bytes[at])));
  }
}

}  // namespace

Form FormOf(const v1::Tensor& message) {
  return message.storage_case() == v1::Tensor::STORAGE_NOT_SET ? Form::kList : Form::kBytes;
}

v1::Scalar Encode(const Scalar& value) {
  v1::Scalar message;
  if (std::holds_alternative<int64_t>(value)) {
    message.set_int_value(std::get<int64_t>(value));
  } else if (std::holds_alternative<uint64_t>(value)) {
    message.set_uint_value(std::get<uint64_t>(value));
  } else {
    message.set_value(std::get<double>(value));
  }
  return message;
}

absl::StatusOr<Scalar> Decode(const v1::Scalar& message) {
  if (message.has_value()) return Scalar(message.value());
  if (message.has_int_value()) return Scalar(message.int_value());
  if (message.has_uint_value()) return Scalar(message.uint_value());
  return Invalid("holds no number; set value, int_value or uint_value");
}

v1::TensorType Encode(const TensorType& type) {
  return WithType<v1::TensorType>(type.dtype, type.layout);
}

absl::StatusOr<TensorType> DecodeType(const v1::TensorType& message) { return TypeOf(message); }

absl::StatusOr<TensorView> TrimToFootprint(const TensorView& view) {
  WF_ASSIGN_OR_RETURN(const Footprint footprint,
                      CheckBounds(view.dtype, view.layout, view.bytes.size()));
  const int64_t size = SizeOf(view.dtype);
  TensorView trimmed = view;
  trimmed.bytes = view.bytes.first(footprint.end * size).subspan(footprint.begin * size);
  trimmed.layout.offset = trimmed.bytes.empty() ? 0 : view.layout.offset - footprint.begin;
  return trimmed;
}

v1::Tensor Encode(const TensorView& view) {
  auto message = WithType<v1::Tensor>(view.dtype, view.layout);
  message.mutable_data()->assign(reinterpret_cast<const char*>(view.bytes.data()),
                                 view.bytes.size());
  return message;
}

v1::Tensor Encode(Tensor tensor, Form form) {
  auto message = WithType<v1::Tensor>(tensor.dtype, tensor.layout);
  if (form == Form::kBytes) {
    message.set_data(std::move(tensor.bytes));
  } else if (IsFloat(PartOf(tensor.dtype))) {
    FillList(tensor.view(), *message.mutable_values());
  } else if (IsUnsigned(tensor.dtype)) {
    FillList(tensor.view(), *message.mutable_uint_values());
  } else {
    FillList(tensor.view(), *message.mutable_int_values());
  }
  return message;
}

absl::StatusOr<Input> DecodeInput(const v1::Tensor& message) {
  WF_ASSIGN_OR_RETURN(Input input, DecodeElements(message));
  const TensorView& view = input.view;
  WF_RETURN_IF_ERROR(CheckBounds(view.dtype, view.layout, view.bytes.size()).status());
  return input;
}

absl::StatusOr<Tensor> DecodeResult(v1::Tensor& message) {
  WF_ASSIGN_OR_RETURN(TensorType type, TypeOf(message));
  WF_RETURN_IF_ERROR(CheckBounds(type.dtype, type.layout, message.data().size()).status());
  return Tensor{type.dtype, std::move(type.layout), std::move(*message.mutable_data())};
}

}  // namespace warpfold::codec
