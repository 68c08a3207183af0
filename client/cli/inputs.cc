#include "client/cli/inputs.h"

#include <algorithm>
#include <optional>
#include <string>

#include "client/cli/files/file_system.h"
#include "client/cli/files/tensor_file.h"
#include "client/cli/literal.h"
#include "client/cli/usage.h"
#include "client/cli/view.h"
#include "client/cpp/resident.h"
#include "common/status.h"

namespace warpfold::cli {
namespace {

// A file may be named "[1].npy", but a stray file named "3" must not change what 3 means.
bool IsLiteral(const FlagText& argument) {
  return argument && LooksLikeLiteral(*argument) &&
         (ParseLiteral(*argument, std::nullopt).ok() || !LocateTensor(*argument));
}

absl::StatusOr<std::optional<DType>> LiteralType(const RequestFlags& flags) {
  if (!flags.dtype) return std::nullopt;
  if (std::ranges::none_of(flags.inputs, IsLiteral)) {
    return Invalid("it sets the type of literals, and no input is one; see --out-dtype");
  }
  return ParseDType(*flags.dtype);
}

absl::StatusOr<Array> LoadInput(const RequestFlags& flags, size_t position) {
  const std::string& argument = *flags.inputs[position];
  WF_ASSIGN_OR_RETURN(const std::optional<DType> dtype, Usage("--dtype", LiteralType(flags)));
  if (IsLiteral(argument)) return Usage(InputName(position), ParseLiteral(argument, dtype));
  if (const auto location = LocateTensor(argument)) return ReadTensorFile(*location);
  if (ParseTensorType(argument).ok()) {
    return Usage(InputName(position), Invalid("a bare type has no data; only explain takes one"));
  }
  return absl::NotFoundError(QuotedPath(argument) + ": no such file");
}

absl::StatusOr<TensorType> LoadInputType(const RequestFlags& flags, size_t position) {
  const std::string& argument = *flags.inputs[position];
  if (LooksLikeTensorType(argument)) {
    WF_RETURN_IF_ERROR(Usage("--dtype", LiteralType(flags).status()));
    return Usage(InputName(position), ParseTensorType(argument));
  }
  WF_ASSIGN_OR_RETURN(const Array array, LoadInput(flags, position));
  return TensorType{array.dtype, array.layout};
}

}  // namespace

absl::StatusOr<std::vector<Array>> LoadInputs(const RequestFlags& flags) {
  std::vector<Array> inputs;
  for (size_t position = 0; position < kMaxInputs && flags.inputs[position]; ++position) {
    WF_ASSIGN_OR_RETURN(inputs.emplace_back(), LoadInput(flags, position));
  }
  if (flags.view) {
    WF_ASSIGN_OR_RETURN(inputs.at(0), Usage("--view", ApplyView(inputs.at(0), *flags.view)));
  }
  return inputs;
}

absl::StatusOr<std::vector<TensorType>> LoadInputTypes(const RequestFlags& flags) {
  std::vector<TensorType> inputs;
  for (size_t position = 0; position < kMaxInputs && flags.inputs[position]; ++position) {
    WF_ASSIGN_OR_RETURN(inputs.emplace_back(), LoadInputType(flags, position));
  }
  if (flags.view) {
    Layout& layout = inputs.at(0).layout;
    WF_ASSIGN_OR_RETURN(layout, Usage("--view", Slice(layout, *flags.view)));
  }
  return inputs;
}

}  // namespace warpfold::cli
