#include "proto/request_codec.h"

#include <array>
#include <bit>
#include <string>
#include <string_view>
#include <utility>

#include "common/status.h"
#include "common/text.h"
#include "proto/enums.h"

namespace warpfold::codec {
namespace {

bool IsUtf8(std::string_view text) {
  constexpr std::array<char32_t, 5> kLowestOfLength = {0, 0, 0x80, 0x800, 0x10000};
  for (size_t at = 0; at < text.size();) {
    const auto lead = static_cast<unsigned char>(text[at++]);
    const int length = std::countl_one(lead);
    if (length == 0) continue;
    if (length == 1 || length > 4) return false;
    char32_t code = lead & (0x7f >> length);
    for (int k = 1; k < length; ++k) {
      if (at == text.size() || (text[at] & 0xc0) != 0x80) return false;
      code = code << 6 | (text[at++] & 0x3f);
    }
    const bool surrogate = code >= 0xd800 && code < 0xe000;
    if (code < kLowestOfLength[length] || code > 0x10ffff || surrogate) return false;
  }
  return true;
}

// A server cannot parse a message with a malformed string, and so could not say what is wrong.
template <typename... Texts>
absl::Status CheckUtf8(const Texts&... texts) {
  for (const std::string_view text : {std::string_view(texts)...}) {
    if (!IsUtf8(text)) return Invalid(Quoted(text), " is not valid UTF-8");
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Fold> EncodeFold(const FoldSpec& fold) {
  v1::Fold message;
  for (const FieldSpec& field : fold.state) {
    WF_RETURN_IF_ERROR(CheckUtf8(field.name, field.identity, field.map, field.combine));
    v1::Fold::Field& entry = *message.add_state();
    entry.set_name(field.name);
    entry.set_type(Encode(field.type));
    entry.set_identity(field.identity);
    entry.set_map(field.map);
    entry.set_combine(field.combine);
  }
  WF_RETURN_IF_ERROR(CheckUtf8(fold.finish));
  message.set_finish(fold.finish);
  return message;
}

absl::StatusOr<FoldSpec> DecodeFold(const v1::Fold& message) {
  FoldSpec fold = {.finish = message.finish()};
  for (const v1::Fold::Field& field : message.state()) {
    WF_ASSIGN_OR_RETURN(
        const DType type,
        Within(absl::StrCat("state[", fold.state.size(), "].type"), Decode(field.type())));
    fold.state.push_back({field.name(), type, field.identity(), field.map(), field.combine()});
  }
  return fold;
}

absl::StatusOr<v1::Reduction> EncodeReduction(const Reduction& reduction) {
  WF_RETURN_IF_ERROR(CheckUtf8(reduction.op, reduction.label, reduction.map, reduction.where));
  v1::Reduction message;
  message.set_op(reduction.op);
  if (reduction.fold) {
    WF_ASSIGN_OR_RETURN(*message.mutable_fold(), EncodeFold(*reduction.fold));
  }
  message.set_label(reduction.label);
  message.set_map(reduction.map);
  message.set_where(reduction.where);
  message.set_skip_nan(reduction.skip_nan);
  for (const auto& [name, value] : reduction.params) {
    WF_RETURN_IF_ERROR(CheckUtf8(name));
    (*message.mutable_params())[name] = Encode(value);
  }
  if (reduction.initial) *message.mutable_initial() = Encode(*reduction.initial);
  if (reduction.out_dtype) message.set_out_dtype(Encode(*reduction.out_dtype));
  if (reduction.ddof) message.set_ddof(*reduction.ddof);
  if (reduction.p) message.set_p(*reduction.p);
  if (reduction.eps) message.set_eps(*reduction.eps);
  if (reduction.ties) message.set_ties(Encode(*reduction.ties));
  return message;
}

absl::StatusOr<Reduction> DecodeReduction(const v1::Reduction& message) {
  Reduction reduction = {.op = message.op(),
                         .label = message.label(),
                         .map = message.map(),
                         .where = message.where(),
                         .skip_nan = message.skip_nan()};
  if (message.has_fold()) {
    WF_ASSIGN_OR_RETURN(reduction.fold, Within("fold", DecodeFold(message.fold())));
  }
  for (const auto& [name, value] : message.params()) {
    WF_ASSIGN_OR_RETURN(reduction.params[name],
                        Within(absl::StrCat("params[", Quoted(name), "]"), Decode(value)));
  }
  if (message.has_initial()) {
    WF_ASSIGN_OR_RETURN(reduction.initial, Within("initial", Decode(message.initial())));
  }
  if (message.out_dtype() != v1::DTYPE_UNSPECIFIED) {
    WF_ASSIGN_OR_RETURN(reduction.out_dtype, Within("out_dtype", Decode(message.out_dtype())));
  }
  if (message.has_ddof()) reduction.ddof = message.ddof();
  if (message.has_p()) reduction.p = message.p();
  if (message.has_eps()) reduction.eps = message.eps();
  if (message.ties() != v1::TIES_UNSPECIFIED) {
    WF_ASSIGN_OR_RETURN(reduction.ties, Within("ties", Decode(message.ties())));
  }
  return reduction;
}

absl::StatusOr<v1::ReduceSpec> EncodeSpec(const ReduceSpec& spec) {
  v1::ReduceSpec message;
  for (const Reduction& reduction : spec.reductions) {
    WF_ASSIGN_OR_RETURN(*message.add_reductions(), EncodeReduction(reduction));
  }
  if (spec.axes) message.mutable_axes()->mutable_list()->Add(spec.axes->begin(), spec.axes->end());
  message.set_keepdims(spec.keepdims);
  message.set_order(Encode(spec.order));
  v1::Tuning& tuning = *message.mutable_tuning();
  tuning.set_strategy(Encode(spec.tuning.strategy));
  tuning.set_threads_per_block(spec.tuning.threads_per_block);
  tuning.set_split_blocks(spec.tuning.split_blocks);
  return message;
}

absl::StatusOr<ReduceSpec> DecodeSpec(const v1::ReduceSpec& message) {
  ReduceSpec spec = {.keepdims = message.keepdims()};
  for (const v1::Reduction& entry : message.reductions()) {
    WF_ASSIGN_OR_RETURN(
        Reduction reduction,
        Within(absl::StrCat("reductions[", spec.reductions.size(), "]"), DecodeReduction(entry)));
    spec.reductions.push_back(std::move(reduction));
  }
  if (message.has_axes()) {
    spec.axes.emplace(message.axes().list().begin(), message.axes().list().end());
  }
  WF_ASSIGN_OR_RETURN(spec.order, Within("order", Decode(message.order())));
  WF_ASSIGN_OR_RETURN(spec.tuning.strategy,
                      Within("tuning.strategy", Decode(message.tuning().strategy())));
  spec.tuning.threads_per_block = message.tuning().threads_per_block();
  spec.tuning.split_blocks = message.tuning().split_blocks();
  return spec;
}

// The fields that both kinds of request have: x, y, z and spec.
template <typename Request, typename Operand>
absl::StatusOr<Request> EncodeRequest(std::span<const Operand> inputs, const ReduceSpec& spec) {
  if (inputs.empty() || inputs.size() > kMaxInputs) {
    return Invalid("there are ", inputs.size(), " inputs; a request takes 1 to 3: x, y and z");
  }
  Request message;
  WF_ASSIGN_OR_RETURN(*message.mutable_spec(), EncodeSpec(spec));
  *message.mutable_x() = Encode(inputs[0]);
  if (inputs.size() > 1) *message.mutable_y() = Encode(inputs[1]);
  if (inputs.size() > 2) *message.mutable_z() = Encode(inputs[2]);
  return message;
}

template <typename Request, typename Message, typename Operand>
absl::StatusOr<std::vector<Operand>> DecodeInputs(
    const Request& message, absl::StatusOr<Operand> (*decode)(const Message&)) {
  if (!message.has_x()) return Invalid("x: not given; every request needs it");
  if (message.has_z() && !message.has_y())
    return Invalid("y: not given; a request with z needs it");
  const std::array fields = {&message.x(), &message.y(), &message.z()};
  std::vector<Operand> inputs(1 + size_t{message.has_y()} + size_t{message.has_z()});
  for (size_t k = 0; k < inputs.size(); ++k) {
    WF_ASSIGN_OR_RETURN(inputs[k], Within(InputName(k), decode(*fields[k])));
  }
  return inputs;
}

}  // namespace

std::vector<TensorView> ReduceCall::Views() const {
  std::vector<TensorView> views;
  views.reserve(inputs.size());
  for (const Input& input : inputs) views.push_back(input.view);
  return views;
}

absl::StatusOr<v1::ReduceRequest> Encode(std::span<const TensorView> inputs,
                                         const ReduceSpec& spec) {
  return EncodeRequest<v1::ReduceRequest>(inputs, spec);
}

absl::StatusOr<v1::ExplainRequest> Encode(const ExplainSpec& spec) {
  WF_ASSIGN_OR_RETURN(v1::ExplainRequest message,
                      EncodeRequest<v1::ExplainRequest>(std::span(spec.inputs), spec.reduce));
  WF_RETURN_IF_ERROR(CheckUtf8(spec.arch));
  message.set_arch(spec.arch);
  message.set_listing(Encode(spec.listing));
  message.set_compile(spec.compile);
  return message;
}

absl::StatusOr<ReduceCall> Decode(const v1::ReduceRequest& message) {
  ReduceCall call = {.result_form = FormOf(message.x())};
  WF_ASSIGN_OR_RETURN(call.inputs, DecodeInputs(message, DecodeInput));
  WF_ASSIGN_OR_RETURN(call.spec, DecodeSpec(message.spec()));
  return call;
}

absl::StatusOr<ExplainSpec> Decode(const v1::ExplainRequest& message) {
  ExplainSpec spec = {.arch = message.arch(), .compile = message.compile()};
  WF_ASSIGN_OR_RETURN(spec.inputs, DecodeInputs(message, DecodeType));
  WF_ASSIGN_OR_RETURN(spec.reduce, DecodeSpec(message.spec()));
  WF_ASSIGN_OR_RETURN(spec.listing, Within("listing", Decode(message.listing())));
  return spec;
}

}  // namespace warpfold::codec
