// Finding the tensors that a path holds. It names a file of tensors, the index of a sharded
// checkpoint, or a folder that holds one of those. Every error names the file.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/files/stored_tensor.h"
#include "client/cli/files/tensor_file.h"

namespace warpfold::cli {

struct Model {
  // In the order that they are stored, so that going through them reads each file once. The errors
  // of their `read` name the file and the tensor.
  std::vector<StoredTensor> tensors;
  bool plain_file = false;  // Whether the path was neither a folder nor an index.
  std::vector<std::string> warnings;
};

// A tensor that a command has passed over.
struct Skipped {
  std::string name;
  std::string reason;
};

// Reads headers only. It lists the tensor that has the location's key, or those that match any of
// `globs`, or without either all of them. Shards that hold none of those are not opened.
absl::StatusOr<Model> OpenModel(const TensorLocation& location,
                                const std::vector<std::string>& globs);

// Takes `prefix` off each key that starts with it, unless another tensor has the shorter key.
void StripPrefix(const std::string& prefix, Model& model);

// The tensor that has the location's key, or the only one.
absl::StatusOr<Array> ReadTensorFile(const TensorLocation& location);

}  // namespace warpfold::cli
