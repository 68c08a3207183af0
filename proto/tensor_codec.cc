#include "proto/tensor_codec.h"

#include <cmath>
#include <span>
#include <type_traits>
#include <utility>

#include "common/status.h"
#include "proto/checks.h"
#include "proto/enums.h"

namespace warpfold::codec {
namespace {

template <typename Message>
void SetLayout(const Layout& layout, Message& message) {
  message.mutable_shape()->Add(layout.shape.begin(), layout.shape.end());
  message.mutable_strides()->Add(layout.strides.begin(), layout.strides.end());
  message.set_offset(layout.offset);
}

template <typename Message>
void SetType(DType dtype, const Layout& layout, Message& message) {
  message.set_dtype(Encode(dtype));
  SetLayout(layout, message);
}

template <typename Message>
absl::StatusOr<Layout> LayoutOf(const Message& message) {
  if (message.shape_size() > kMaxRank) {
    return Invalid("shape has rank ", message.shape_size(), "; the highest is ", kMaxRank);
  }
  WF_RETURN_IF_ERROR(CheckCount("strides", message.strides_size(), kMaxRank));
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

template <typename Message>
absl::StatusOr<std::optional<Layout>> ViewOf(const Message& message) {
  if (!message.has_view()) return std::nullopt;
  return Within("view", LayoutOf(message.view()));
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
absl::StatusOr<TensorView> DecodeList(const v1::Tensor& message, const char* field, DType own_type,
                                      const google::protobuf::RepeatedField<Number>& numbers,
                                      Lists& lists) {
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
  lists.push_back(std::make_unique<std::string>(numbers.size() * size, '\0'));
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(*lists.back()));
  for (int k = 0; k < numbers.size(); ++k) {
    const absl::Status status = WriteNumber(PartOf(dtype), numbers[k], &bytes[k * size]);
    if (!status.ok()) return Within(absl::StrCat(field, "[", k, "]"), status);
  }
  return TensorView{dtype, std::move(layout), bytes};
}

absl::StatusOr<TensorView> DecodeElements(const v1::Tensor& message, Lists& lists) {
  if (message.has_data()) {
    WF_ASSIGN_OR_RETURN(TensorType type, TypeOf(message));
    return TensorView{type.dtype, std::move(type.layout), std::as_bytes(std::span(message.data()))};
  }
  if (!message.int_values().empty()) {
    return DecodeList(message, "int_values", DType::kI64, message.int_values(), lists);
  }
  if (!message.uint_values().empty()) {
    return DecodeList(message, "uint_values", DType::kU64, message.uint_values(), lists);
  }
  return DecodeList(message, "values", DType::kF64, message.values(), lists);
}

absl::StatusOr<Operand> DecodeInline(const v1::Tensor& message, Lists& lists) {
  WF_ASSIGN_OR_RETURN(TensorView view, DecodeElements(message, lists));
  WF_RETURN_IF_ERROR(CheckBounds(view.dtype, view.layout, view.bytes.size()).status());
  return view;
}

// A shape beside `resident` or `step` is a view in the wrong place: to ignore it would give an
// answer about other elements.
absl::Status CheckNoType(const v1::Tensor& message, const char* storage) {
  if (message.dtype() == v1::DTYPE_UNSPECIFIED && message.shape().empty() &&
      message.strides().empty() && message.offset() == 0) {
    return absl::OkStatus();
  }
  return Invalid("leave out dtype, shape, strides and offset with ", storage, "; a layout goes in ",
                 storage, ".view");
}

absl::StatusOr<Operand> DecodeResident(const v1::Tensor& message) {
  WF_RETURN_IF_ERROR(CheckNoType(message, "resident"));
  return Within("resident", Decode(message.resident()));
}

absl::StatusOr<Operand> DecodeStep(const v1::Tensor& message) {
  WF_RETURN_IF_ERROR(CheckNoType(message, "step"));
  StepResult step = {.step = message.step().step(), .result = message.step().result()};
  WF_ASSIGN_OR_RETURN(step.view, Within("step", ViewOf(message.step())));
  return step;
}

absl::StatusOr<Operand> DecodeShared(const v1::Tensor& message) {
  WF_ASSIGN_OR_RETURN(TensorType type, TypeOf(message));
  return SharedView{message.shared().region(), type.dtype, std::move(type.layout),
                    message.shared().byte_offset()};
}

absl::StatusOr<Operand> DecodeStreamed(const v1::Tensor& message) {
  WF_ASSIGN_OR_RETURN(TensorType type, TypeOf(message));
  if (!type.layout.strides.empty() || type.layout.offset != 0) {
    return Invalid("leave out strides and offset with streamed: it is dense and row-major");
  }
  return Streamed{type.dtype, std::move(type.layout.shape)};
}

absl::Status EncodeOperand(const TensorView& view, v1::Tensor& message) {
  SetType(view.dtype, view.layout, message);
  message.mutable_data()->assign(reinterpret_cast<const char*>(view.bytes.data()),
                                 view.bytes.size());
  return absl::OkStatus();
}

absl::Status EncodeOperand(const ResidentView& view, v1::Tensor& message) {
  return Encode(view, *message.mutable_resident());
}

absl::Status EncodeOperand(const SharedView& view, v1::Tensor& message) {
  SetType(view.dtype, view.layout, message);
  message.mutable_shared()->set_region(view.region);
  message.mutable_shared()->set_byte_offset(view.byte_offset);
  return CheckUtf8(view.region);
}

absl::Status EncodeOperand(const StepResult& step, v1::Tensor& message) {
  v1::StepResult& entry = *message.mutable_step();
  entry.set_step(step.step);
  entry.set_result(step.result);
  if (step.view) SetLayout(*step.view, *entry.mutable_view());
  return absl::OkStatus();
}

absl::Status EncodeOperand(const Streamed& streamed, v1::Tensor& message) {
  SetType(streamed.dtype, {streamed.shape}, message);
  message.mutable_streamed();
  return absl::OkStatus();
}

template <typename Number>
void FillList(const TensorView& view, google::protobuf::RepeatedField<Number>& numbers) {
  const DType part = PartOf(view.dtype);
  for (size_t at = 0; at < view.bytes.size(); at += SizeOf(part)) {
    numbers.Add(std::get<Number>(ReadElement(part, &view.bytes[at])));
  }
}

}  // namespace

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
  v1::TensorType message;
  SetType(type.dtype, type.layout, message);
  return message;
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

absl::Status Encode(const ResidentView& view, v1::ResidentView& message) {
  message.set_name(view.name);
  if (view.view) SetLayout(*view.view, *message.mutable_view());
  message.set_id(view.id);
  return CheckUtf8(view.name);
}

absl::StatusOr<ResidentView> Decode(const v1::ResidentView& message) {
  ResidentView view = {.name = message.name(), .id = message.id()};
  WF_ASSIGN_OR_RETURN(view.view, ViewOf(message));
  return view;
}

absl::Status Encode(const Operand& operand, v1::Tensor& message) {
  return std::visit([&](const auto& kind) { return EncodeOperand(kind, message); }, operand);
}

absl::StatusOr<Operand> DecodeOperand(const v1::Tensor& message, Lists& lists) {
  const int forms = int{message.storage_case() != v1::Tensor::STORAGE_NOT_SET} +
                    int{!message.values().empty()} + int{!message.int_values().empty()} +
                    int{!message.uint_values().empty()};
  if (forms > 1) {
    return Invalid(
        "give only one of data, values, int_values, uint_values, resident, shared, "
        "step and streamed");
  }
  if (message.has_resident()) return DecodeResident(message);
  if (message.has_shared()) return DecodeShared(message);
  if (message.has_step()) return DecodeStep(message);
  if (message.has_streamed()) return DecodeStreamed(message);
  return DecodeInline(message, lists);
}

void Encode(Tensor tensor, Form form, v1::Tensor& message) {
  SetType(tensor.dtype, tensor.layout, message);
  if (form == Form::kBytes) {
    message.set_data(std::move(tensor.bytes));
  } else if (form == Form::kStreamed) {
    message.mutable_streamed();
  } else if (IsFloat(PartOf(tensor.dtype))) {
    FillList(tensor.view(), *message.mutable_values());
  } else if (IsUnsigned(tensor.dtype)) {
    FillList(tensor.view(), *message.mutable_uint_values());
  } else {
    FillList(tensor.view(), *message.mutable_int_values());
  }
}

absl::StatusOr<Tensor> DecodeResult(v1::Tensor& message, Form form) {
  WF_ASSIGN_OR_RETURN(TensorType type, TypeOf(message));
  if (form == Form::kStreamed) {
    if (!message.has_streamed()) return Invalid("the tensor is not streamed");
    WF_ASSIGN_OR_RETURN(const int64_t count, ElementCount(type.layout.shape));
    WF_RETURN_IF_ERROR(CheckBounds(type.dtype, type.layout, count * SizeOf(type.dtype)).status());
    return Tensor{type.dtype, std::move(type.layout)};
  }
  WF_RETURN_IF_ERROR(CheckBounds(type.dtype, type.layout, message.data().size()).status());
  return Tensor{type.dtype, std::move(type.layout), std::move(*message.mutable_data())};
}

}  // namespace warpfold::codec
