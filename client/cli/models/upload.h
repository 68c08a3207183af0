// `warpfold put`: one input, or each tensor of a model.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/inputs/inputs.h"
#include "client/cli/models/model.h"
#include "client/cpp/client.h"

namespace warpfold::cli {

absl::StatusOr<TensorInfo> PutInput(const Client& client, const Input& input,
                                    const Destination& destination, const CallOptions& call);

// Both lists are in the order of their names.
struct Upload {
  std::vector<TensorInfo> tensors;
  std::vector<Skipped> skipped;
};

// Each tensor goes to `destination`, with its key added to that name. If a key cannot be a name,
// nothing is sent. After any other error the tensors that were done stay, and the error counts
// them.
absl::StatusOr<Upload> PutModel(const Client& client, const Model& model,
                                const Destination& destination, const CallOptions& call);

}  // namespace warpfold::cli
