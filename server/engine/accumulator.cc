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

std::vector<Array> Viewed(std::vector<Array> fields, const Layout& layout) {
  for (Array& field : fields) field.layout = layout;
  return fields;
}

int64_t CapacityOf(const std::vector<Array>& fields) {
  return fields.empty() ? -1 : fields.front().layout.shape[0];
}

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
                                               const Recipe& recipe) const {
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
  WF_ASSIGN_OR_RETURN(const auto offsets,
                      FieldOffsets(header_bytes, header.shape, recipe.whole().fields()));
  if (bytes.bytes() != offsets.back()) return CutShort(bytes.bytes(), offsets.back());
  return PackedState{bytes, header_bytes, *ElementCount(header.shape)};
}

absl::StatusOr<int64_t> PackedSize(const StateHeader& header, const Recipe& recipe) {
  WF_ASSIGN_OR_RETURN(const auto offsets, FieldOffsets(std::ssize(header.Serialize()), header.shape,
                                                       recipe.whole().fields()));
  return offsets.back();
}

absl::StatusOr<Accumulator::Fields> Accumulator::Allocate(int64_t outputs) const {
  Fields fields;
  for (const fold::Field& field : recipe_.whole().fields()) {
    WF_ASSIGN_OR_RETURN(fields.emplace_back(),
                        Array::Allocate(station_, Pool::kWorking, field.type, {{outputs}}));
  }
  return fields;
}

absl::Status Accumulator::Reserve(int64_t outputs) {
  if (outputs <= CapacityOf(fields_)) return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(Fields larger, Allocate(std::max(outputs, filled_ + filled_ / 2)));
  for (size_t k = 0; k < fields_.size(); ++k) {
    WF_RETURN_IF_ERROR(
        runner_.Move(fields_[k].base, larger[k].base, filled_ * SizeOf(fields_[k].dtype)));
  }
  fields_ = std::move(larger);
  return absl::OkStatus();
}

absl::Status Accumulator::Take(std::span<const Array> inputs, const Problem& problem, int64_t first,
                               const Tuning& tuning) {
  const auto accumulate = [&](const Fields& into, int64_t at) {
    return runner_.Run({recipe_.steps().accumulate, inputs,
                        Viewed(into, {problem.result.shape, {}, at}), problem, tuning});
  };
  if (first == filled_) {
    WF_RETURN_IF_ERROR(Reserve(first + problem.outputs));
    filled_ += problem.outputs;
    return accumulate(fields_, first);
  }
  if (problem.outputs > CapacityOf(scratch_)) {
    WF_ASSIGN_OR_RETURN(scratch_, Allocate(problem.outputs));
  }
  WF_RETURN_IF_ERROR(accumulate(scratch_, 0));
  return Join(first, Viewed(scratch_, {{problem.outputs}}));
}

absl::Status Accumulator::Join(int64_t first, const Fields& others) {
  const Layout layout = {others.front().layout.shape, {}, first};
  const Fields ours = Viewed(fields_, layout);
  Fields both = ours;
  both.insert(both.end(), others.begin(), others.end());
  return runner_.Run({recipe_.steps().join, both, ours, Elementwise(layout)});
}

absl::Status Accumulator::Absorb(const PackedState& state) {
  const std::vector<fold::Field>& types = recipe_.whole().fields();
  const int64_t outputs = state.outputs;
  WF_ASSIGN_OR_RETURN(const auto offsets, FieldOffsets(state.header_bytes, {outputs}, types));
  WF_ASSIGN_OR_RETURN(const Array bytes, runner_.Bring(station_, state.bytes));
  Fields others;
  for (size_t k = 0; k < types.size(); ++k) {
    others.push_back({types[k].type, {{outputs}}, bytes.base + offsets[k], bytes.block});
  }
  if (filled_ > 0) return Join(0, others);

  WF_RETURN_IF_ERROR(Reserve(outputs));
  filled_ = outputs;
  for (size_t k = 0; k < others.size(); ++k)
    WF_RETURN_IF_ERROR(runner_.Copy(others[k], fields_[k]));
  return absl::OkStatus();
}

absl::Status Accumulator::Reset(int64_t outputs) {
  std::vector<Array> nothing;
  for (const fold::Input& input : recipe_.whole().inputs()) {
    nothing.push_back({input.dtype, {{outputs, 0}}, {&station_}});
  }
  Problem problem = Elementwise({{outputs}});
  problem.length = 0;
  filled_ = 0;
  return Take(nothing, problem, 0, {});
}

absl::Status Accumulator::Finish(std::span<const Array> results, int64_t count) {
  const Layout& layout = results.front().layout;
  return runner_.Run({.fold = recipe_.steps().finish,
                      .inputs = Viewed(fields_, {layout.shape}),
                      .outputs = results,
                      .problem = Elementwise(layout),
                      .count = count});
}

absl::Status Accumulator::Pack(const StateHeader& header, const Array& into) {
  static constexpr std::array<std::byte, 16> kZeros = {};
  const std::string text = header.Serialize();
  WF_ASSIGN_OR_RETURN(const auto offsets,
                      FieldOffsets(std::ssize(text), header.shape, recipe_.whole().fields()));
  WF_RETURN_IF_ERROR(runner_.Move(Place::OnHost(text.data()), into.base, std::ssize(text)));
  for (size_t k = 0; k < fields_.size(); ++k) {
    const int64_t end = offsets[k] + filled_ * SizeOf(fields_[k].dtype);
    WF_RETURN_IF_ERROR(runner_.Move(fields_[k].base, into.base + offsets[k], end - offsets[k]));
    WF_RETURN_IF_ERROR(
        runner_.Move(Place::OnHost(kZeros.data()), into.base + end, offsets[k + 1] - end));
  }
  return absl::OkStatus();
}

}  // namespace warpfold
