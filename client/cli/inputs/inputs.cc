#include "client/cli/inputs/inputs.h"

#include <unistd.h>

#include <algorithm>
#include <optional>
#include <random>
#include <string>

#include "client/cli/files/file_system.h"
#include "client/cli/files/tensor_file.h"
#include "client/cli/inputs/array_source.h"
#include "client/cli/inputs/literal.h"
#include "client/cli/inputs/view.h"
#include "client/cli/models/model.h"
#include "client/cli/usage.h"
#include "client/cpp/resident.h"
#include "common/status.h"

namespace warpfold::cli {
namespace {

// A file may be named "[1].npy", but a stray file named "3" must not change what 3 means.
bool IsLiteral(const FlagText& argument) {
  return argument && LooksLikeLiteral(*argument) &&
         (ParseLiteral(*argument, std::nullopt).ok() || !LocateTensor(*argument));
}

bool IsBareType(const std::string& argument) {
  return ParseTensorType(argument).ok() && !LocateTensor(argument);
}

absl::StatusOr<std::optional<DType>> LiteralType(const InputFlags& flags) {
  if (!flags.dtype) return std::nullopt;
  if (std::ranges::none_of(flags.tensors, IsLiteral)) {
    return Invalid(
        "it sets the type of literals, and no input is one; --map 'f32(x)' converts an "
        "input, and --out-dtype the results");
  }
  return ParseDType(*flags.dtype);
}

absl::StatusOr<Array> LoadFile(const std::string& argument) {
  if (const auto location = LocateTensor(argument)) return ReadTensorFile(*location);
  return absl::NotFoundError(QuotedPath(argument) + ": no such file");
}

absl::StatusOr<Input> LoadResident(const std::string& argument, const FlagText& index,
                                   const Lookup& lookup) {
  WF_ASSIGN_OR_RETURN(const TensorInfo info, lookup(ResidentName(argument)));
  if (!index) return Input{{info.dtype, {info.shape}}, ResidentView{info.name}};
  WF_ASSIGN_OR_RETURN(const Layout view, Usage("--view", Slice(Layout{info.shape}, *index)));
  return Input{{info.dtype, view}, ResidentView{info.name, view, info.id}};
}

// Fills an array with normally distributed floats, or with small integers. The seed is fixed. To
// save time the numbers repeat, with a prime period so that rows seldom come out equal.
absl::StatusOr<Array> RandomArray(const TensorType& type) {
  constexpr int64_t kPeriod = 65521;
  const DType part = PartOf(type.dtype);
  WF_ASSIGN_OR_RETURN(const int64_t elements, ElementCount(type.layout.shape));
  const int64_t size = elements * SizeOf(type.dtype);
  if (size > sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) {
    return Invalid("its ", size, " bytes are more than this host's memory");
  }
  std::string bytes(size, '\0');
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  const int64_t period = std::min(size, kPeriod * SizeOf(part));
  for (int64_t at = 0; at < period; at += SizeOf(part)) {
    const Scalar value = IsFloat(part) ? Scalar(normal(random))
                                       : uint64_t{random() % (part == DType::kBool ? 2 : 100)};
    WF_RETURN_IF_ERROR(WriteElement(part, value, reinterpret_cast<std::byte*>(&bytes[at])));
  }
  for (int64_t at = period; at < size; at += period)
    bytes.copy(&bytes[at], std::min(period, size - at));
  return Array{type.dtype, type.layout, SharedBytes::Own(std::move(bytes))};
}

FlagText IndexOf(const InputFlags& flags, size_t position) {
  return position == 0 ? flags.view : std::nullopt;
}

absl::StatusOr<Input> LoadInput(const InputFlags& flags, size_t position, const Lookup& lookup,
                                BareType bare) {
  const std::string& argument = *flags.tensors[position];
  const FlagText index = IndexOf(flags, position);
  WF_ASSIGN_OR_RETURN(const std::optional<DType> dtype, Usage("--dtype", LiteralType(flags)));
  if (argument.starts_with('@')) return LoadResident(argument, index, lookup);
  Array array;
  if (IsBareType(argument)) {
    if (bare == BareType::kRefuse) {
      return Usage(InputName(position),
                   Invalid("a bare type has no data; only explain and bench take one"));
    }
    WF_ASSIGN_OR_RETURN(array, Usage(InputName(position), RandomArray(*ParseTensorType(argument))));
  } else {
    WF_ASSIGN_OR_RETURN(array, IsLiteral(argument)
                                   ? Usage(InputName(position), ParseLiteral(argument, dtype))
                                   : LoadFile(argument));
  }
  if (index) {
    WF_ASSIGN_OR_RETURN(array, Usage("--view", ApplyView(array, *index)));
  }
  return Input{std::move(array)};
}

absl::StatusOr<TensorType> LoadInputType(const InputFlags& flags, size_t position,
                                         const Lookup& lookup) {
  const std::string& argument = *flags.tensors[position];
  if (!LooksLikeTensorType(argument)) {
    WF_ASSIGN_OR_RETURN(const Input input, LoadInput(flags, position, lookup, BareType::kRefuse));
    return TensorType{input.array.dtype, input.array.layout};
  }
  WF_RETURN_IF_ERROR(Usage("--dtype", LiteralType(flags).status()));
  WF_ASSIGN_OR_RETURN(TensorType type, Usage(InputName(position), ParseTensorType(argument)));
  if (const FlagText index = IndexOf(flags, position)) {
    WF_ASSIGN_OR_RETURN(type.layout, Usage("--view", Slice(type.layout, *index)));
  }
  return type;
}

absl::Status CheckEdges(const Array& array) {
  const Shape& shape = array.layout.shape;
  if (shape.size() == 1 && shape[0] >= 2 && shape[0] <= kMaxBins + 1 && !IsComplex(array.dtype)) {
    return absl::OkStatus();
  }
  return Usage("--edges",
               Invalid("it is ", Name(array.dtype), " of shape ", ShapeToString(shape),
                       "; it must be from 2 to ", kMaxBins + 1, " real numbers along one axis"));
}

}  // namespace

std::string ResidentName(const std::string& argument) {
  return argument.starts_with('@') ? argument.substr(1) : argument;
}

std::optional<TensorLocation> LocateFileInput(const std::string& argument) {
  if (argument.starts_with('@') || IsLiteral(argument)) return std::nullopt;
  return LocateTensor(argument);
}

absl::StatusOr<ResidentView> ResolveView(const std::string& argument, const char* flag,
                                         const FlagText& index, const Lookup& lookup) {
  if (!index) return ResidentView{ResidentName(argument)};
  WF_ASSIGN_OR_RETURN(const TensorInfo info, lookup(ResidentName(argument)));
  return Usage(flag, Slice(info, *index));
}

absl::StatusOr<std::vector<Input>> LoadInputs(const InputFlags& flags, const Lookup& lookup,
                                              BareType bare) {
  std::vector<Input> inputs;
  for (size_t position = 0; position < kMaxInputs && flags.tensors[position]; ++position) {
    WF_ASSIGN_OR_RETURN(inputs.emplace_back(), LoadInput(flags, position, lookup, bare));
  }
  return inputs;
}

absl::StatusOr<std::vector<TensorType>> LoadInputTypes(const InputFlags& flags,
                                                       const Lookup& lookup) {
  std::vector<TensorType> inputs;
  for (size_t position = 0; position < kMaxInputs && flags.tensors[position]; ++position) {
    WF_ASSIGN_OR_RETURN(inputs.emplace_back(), LoadInputType(flags, position, lookup));
  }
  return inputs;
}

absl::StatusOr<Input> LoadFlagInput(const char* flag, const std::string& argument,
                                    const Lookup& lookup) {
  if (argument.starts_with('@')) return Within(flag, LoadResident(argument, std::nullopt, lookup));
  if (IsBareType(argument)) return Usage(flag, Invalid("a bare type has no data"));
  WF_ASSIGN_OR_RETURN(Array array, IsLiteral(argument)
                                       ? Usage(flag, ParseLiteral(argument, std::nullopt))
                                       : Within(flag, LoadFile(argument)));
  return Input{std::move(array)};
}

absl::StatusOr<TensorType> LoadFlagInputType(const char* flag, const std::string& argument,
                                             const Lookup& lookup) {
  if (LooksLikeTensorType(argument)) return Usage(flag, ParseTensorType(argument));
  WF_ASSIGN_OR_RETURN(const Input input, LoadFlagInput(flag, argument, lookup));
  return TensorType{input.array.dtype, input.array.layout};
}

absl::StatusOr<std::vector<Scalar>> LoadEdges(
    const std::string& argument, const Lookup& lookup,
    const std::function<absl::StatusOr<Tensor>(const ResidentView&)>& fetch) {
  WF_ASSIGN_OR_RETURN(Input input, LoadFlagInput("--edges", argument, lookup));
  Array& array = input.array;
  WF_RETURN_IF_ERROR(CheckEdges(array));
  if (IsLiteral(argument)) return ParseLiteralScalars(argument);
  if (input.resident) {
    WF_ASSIGN_OR_RETURN(Tensor tensor, Within("--edges", fetch(*input.resident)));
    array = {tensor.dtype, tensor.layout, SharedBytes::Own(std::move(tensor.bytes))};
    WF_RETURN_IF_ERROR(CheckEdges(array));  // It may have been replaced meanwhile.
  }
  const TensorView view = array.view();
  const int64_t stride = StridesOf(view.layout).front();
  std::vector<Scalar> edges;
  for (int64_t k = 0; k < view.layout.shape.front(); ++k) {
    const int64_t at = (view.layout.offset + k * stride) * SizeOf(view.dtype);
    edges.push_back(ReadElement(view.dtype, &view.bytes[at]));
  }
  return edges;
}

absl::StatusOr<std::vector<Input>> LoadStates(const std::vector<std::string>& arguments) {
  std::vector<Input> states;
  for (const std::string& argument : arguments) {
    Input& state = states.emplace_back();
    if (argument.starts_with('@')) {
      state.resident = {ResidentName(argument)};
    } else {
      WF_ASSIGN_OR_RETURN(state.array, LoadFile(argument));
    }
  }
  return states;
}

Operand Outgoing::Add(const Input& input) {
  if (input.resident) return *input.resident;
  const Array& array = input.array;
  if (held_ + array.bytes.data.size() <= kHeldBytes) {
    held_ += array.bytes.data.size();
    return array.view();
  }
  sources_.push_back(ArraySource(array));
  return Streamed{array.dtype, array.layout.shape};
}

}  // namespace warpfold::cli
