#include "server/engine/accumulator.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold {
namespace {

std::string TypeNames(std::span<const DType> types) {
  return absl::StrJoin(types, ", ", [](std::string* out, DType type) { *out += Name(type); });
}

absl::Status CutShort(int64_t bytes, int64_t needed) {
  return Invalid("the partial state has ", bytes, " bytes where it needs ", needed,
                 "; it was cut short or damaged");
}

}  // namespace

absl::StatusOr<OpenedState> OpenedState::Open(Runner& runner, Station& station,
                                              const Array& bytes) {
  if (bytes.dtype != DType::kU8 || bytes.layout.shape.size() != 1) {
    return Invalid("a partial state is a u8 tensor of one axis, not ", Name(bytes.dtype),
                   " of shape ", ShapeToString(bytes.layout.shape));
  }
  OpenedState state = {bytes};
  if (!bytes.dense() || bytes.layout.offset != 0) {
    WF_ASSIGN_OR_RETURN(state.bytes,
                        Array::Allocate(station, Pool::kWorking, DType::kU8, {bytes.layout.shape}));
    WF_RETURN_IF_ERROR(runner.Copy(bytes, state.bytes));
  }
  std::string text;
  const auto read = [&](int64_t size) {
    text.resize(size);
    return runner.Move(state.bytes.base, Place::OnHost(text.data()), size);
  };
  WF_RETURN_IF_ERROR(read(std::min(bytes.bytes(), StateHeader::kPrefixBytes)));
  WF_ASSIGN_OR_RETURN(state.header_bytes, StateHeader::SizeFromPrefix(text));
  if (state.header_bytes > bytes.bytes()) return CutShort(bytes.bytes(), state.header_bytes);
  WF_RETURN_IF_ERROR(read(state.header_bytes));
  WF_ASSIGN_OR_RETURN(state.header, StateHeader::Parse(text));
  return state;
}

absl::StatusOr<PackedState> OpenedState::Check(const StateHeader& wanted,
                                               const fold::FusedReductions& recipe) const {
  if (header.signature != wanted.signature) {
    // Long texts are quoted in part, so both start at the first reduction that differs.
    const size_t same =
        std::ranges::mismatch(header.signature, wanted.signature).in1 - header.signature.begin();
    const size_t start = std::string_view(header.signature).substr(0, same).rfind(';') + 1;
    return Invalid("the partial state is of another fold: it has ",
                   Quoted(header.signature.substr(start)), " where the request has ",
                   Quoted(wanted.signature.substr(start)));
  }
  if (header.inputs != wanted.inputs) {
    return Invalid("the partial state is of inputs of type ", TypeNames(header.inputs), ", not ",
                   TypeNames(wanted.inputs));
  }
  if (header.shape != wanted.shape) {
    return Invalid("the partial state has results of shape ", ShapeToString(header.shape), ", not ",
                   ShapeToString(wanted.shape));
  }
  WF_ASSIGN_OR_RETURN(const auto offsets, FieldOffsets(header_bytes, header.shape, recipe.parts()));
  if (bytes.bytes() != offsets.back()) return CutShort(bytes.bytes(), offsets.back());
  return PackedState{bytes, header_bytes, *ElementCount(header.shape)};
}

absl::StatusOr<int64_t> PackedSize(const StateHeader& header, const fold::FusedReductions& recipe) {
  WF_ASSIGN_OR_RETURN(const auto offsets,
                      FieldOffsets(std::ssize(header.Serialize()), header.shape, recipe.parts()));
  return offsets.back();
}

Accumulator::Accumulator(Runner& runner, Station& station, const fold::FusedReductions& recipe)
    : runner_(runner), station_(station), recipe_(recipe) {
  for (const fold::Part& part : recipe.parts()) states_.emplace_back(runner, station, part);
}

absl::Status Accumulator::Reserve(int64_t outputs) {
  for (PartState& state : states_) WF_RETURN_IF_ERROR(state.Reserve(outputs));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Array>> Accumulator::Bring(std::span<const Array> inputs) {
  std::vector<Array> near;
  for (const Array& input : inputs) {
    WF_ASSIGN_OR_RETURN(near.emplace_back(), runner_.Bring(station_, input));
  }
  return near;
}

absl::Status Accumulator::Take(std::span<const Array> inputs, const Problem& problem, int64_t first,
                               const Tuning& tuning) {
  WF_ASSIGN_OR_RETURN(const std::vector<Array> near, problem.outputs == 0
                                                         ? std::vector(inputs.begin(), inputs.end())
                                                         : Bring(inputs));
  for (PartState& state : states_) WF_RETURN_IF_ERROR(state.Take(near, problem, first, tuning));
  return absl::OkStatus();
}

absl::Status Accumulator::TakeGrouped(std::span<const Array> inputs, const Problem& block,
                                      std::span<const int64_t> origin, Shape shape,
                                      Grouping& grouping) {
  const size_t axis = grouping.axis();
  if (axis > 0) shape[0] = origin[0] + block.shape[0];  // A stream's rows so far.
  WF_ASSIGN_OR_RETURN(const int64_t outputs, ElementCount(shape));
  Cut cut;
  if (outputs > 0 && block.length > 0) {
    WF_ASSIGN_OR_RETURN(
        cut, grouping.CutAt(origin[axis], block.length, recipe_.MayScatter(block.outputs)));
  }
  if (cut.count == 0) {
    for (PartState& state : states_) WF_RETURN_IF_ERROR(state.Extend(outputs));
    return absl::OkStatus();
  }

  Layout reached = {block.shape, DenseStrides(shape)};
  reached.shape[axis] = cut.count;
  for (size_t k = 0; k < shape.size(); ++k) {
    reached.offset += (k == axis ? cut.first : origin[k]) * reached.strides[k];
  }
  WF_ASSIGN_OR_RETURN(const std::vector<Array> near, Bring(inputs));
  for (PartState& state : states_) {
    WF_RETURN_IF_ERROR(state.TakeRuns(near, block, axis, cut, reached, outputs));
  }
  return absl::OkStatus();
}

absl::Status Accumulator::Absorb(const PackedState& packed) {
  WF_ASSIGN_OR_RETURN(const auto offsets,
                      FieldOffsets(packed.header_bytes, {packed.outputs}, recipe_.parts()));
  WF_ASSIGN_OR_RETURN(const Array bytes, runner_.Bring(station_, packed.bytes));
  auto offset = offsets.begin();
  for (PartState& state : states_) {
    PartState::Fields others;
    for (const fold::Input& field : state.part().fields()) {
      others.push_back({field.dtype,
                        {{packed.outputs * state.part().width()}},
                        bytes.base + *offset++,
                        bytes.block});
    }
    WF_RETURN_IF_ERROR(state.Absorb(others, packed.outputs));
  }
  return absl::OkStatus();
}

absl::Status Accumulator::Reset(int64_t outputs) {
  for (PartState& state : states_) WF_RETURN_IF_ERROR(state.Reset(outputs));
  return absl::OkStatus();
}

absl::Status Accumulator::Finish(std::span<const Array> results, int64_t count) {
  for (PartState& state : states_) WF_RETURN_IF_ERROR(state.Finish(results, count));
  return absl::OkStatus();
}

absl::Status Accumulator::Pack(const StateHeader& header, const Array& into) {
  static constexpr std::array<std::byte, 16> kZeros = {};
  const std::string text = header.Serialize();
  WF_ASSIGN_OR_RETURN(const auto offsets,
                      FieldOffsets(std::ssize(text), header.shape, recipe_.parts()));
  WF_RETURN_IF_ERROR(runner_.Move(Place::OnHost(text.data()), into.base, std::ssize(text)));
  auto offset = offsets.begin();
  for (const PartState& state : states_) {
    for (const Array& field : state.fields()) {
      const int64_t end = *offset + field.bytes();
      WF_RETURN_IF_ERROR(runner_.Move(field.base, into.base + *offset, field.bytes()));
      WF_RETURN_IF_ERROR(
          runner_.Move(Place::OnHost(kZeros.data()), into.base + end, *++offset - end));
    }
  }
  return absl::OkStatus();
}

}  // namespace warpfold
