// From arguments such as X, Y and Z to tensors. Mistakes in the flags are marked with Usage.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/files/array.h"
#include "client/cli/files/tensor_file.h"
#include "client/cli/flags.h"
#include "client/cpp/options.h"
#include "common/element.h"
#include "common/request.h"

namespace warpfold::cli {

// Asks the server about a resident tensor.
using Lookup = std::function<absl::StatusOr<TensorInfo>(const std::string& name)>;

struct Input {
  Array array;  // If the input is resident, only its type and layout.
  std::optional<ResidentView> resident;
};

// NAME, for an argument that is NAME or @NAME.
std::string ResidentName(const std::string& argument);

// The file that an input names, unless it is a literal, a resident tensor or nothing that exists.
std::optional<TensorLocation> LocateFileInput(const std::string& argument);

// The tensor that `argument` names, or the view of it that `index` selects. `flag` gave the index.
absl::StatusOr<ResidentView> ResolveView(const std::string& argument, const char* flag,
                                         const FlagText& index, const Lookup& lookup);

// What to make of an input such as "f32[1024]".
enum class BareType { kRefuse, kRandom };

// Each input is a literal, a file or @NAME. --dtype applies to the literals, and --view to x.
absl::StatusOr<std::vector<Input>> LoadInputs(const InputFlags& flags, const Lookup& lookup,
                                              BareType bare = BareType::kRefuse);

// As above without the data, so an input may also be a bare type such as "f32[8192,8192]".
absl::StatusOr<std::vector<TensorType>> LoadInputTypes(const InputFlags& flags,
                                                       const Lookup& lookup);

// The value of `flag`: a literal, a file or @NAME.
absl::StatusOr<Input> LoadFlagInput(const char* flag, const std::string& argument,
                                    const Lookup& lookup);

// As above without the data, so the value may also be a bare type.
absl::StatusOr<TensorType> LoadFlagInputType(const char* flag, const std::string& argument,
                                             const Lookup& lookup);

// A histogram's edges, from a literal, a file or @NAME. `fetch` downloads a resident tensor.
absl::StatusOr<std::vector<Scalar>> LoadEdges(
    const std::string& argument, const Lookup& lookup,
    const std::function<absl::StatusOr<Tensor>(const ResidentView&)>& fetch);

// Each is a file or @NAME.
absl::StatusOr<std::vector<Input>> LoadStates(const std::vector<std::string>& arguments);

// The inputs of one call. Those beyond the first kHeldBytes are Streamed, to bound the memory.
class Outgoing {
 public:
  // What stands for `input` in the request, which borrows from it.
  Operand Add(const Input& input);

  const std::vector<Source>& sources() const { return sources_; }

 private:
  size_t held_ = 0;
  std::vector<Source> sources_;
};

}  // namespace warpfold::cli
