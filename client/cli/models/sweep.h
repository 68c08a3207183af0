// Going through all of a model's tensors, in memory that does not grow with the model.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/files/stored_tensor.h"
#include "client/cpp/client.h"

namespace warpfold::cli {

// The tensors that one call takes: one of a model, or the same one of each of two.
using Item = std::vector<const StoredTensor*>;

// An item for each tensor.
std::vector<Item> ItemsOf(const std::vector<StoredTensor>& tensors);

// Handles the items from `first` up to `end`, and makes its calls with `call`.
using GroupHandler = std::function<absl::Status(size_t first, size_t end, const CallOptions& call)>;

// Cuts the items into groups, each of one large item or many small ones. A few threads handle the
// groups, so that one is sent while the server works on another, and a group's pages are handed
// back when it is done. Shows the progress, and stops at the first error.
absl::Status Sweep(std::span<const Item> items, const CallOptions& call,
                   const GroupHandler& handle);

// One request of a group.
struct Job {
  size_t item = 0;
  std::string name;  // For errors.
  std::vector<Array> inputs;
  ReduceSpec spec;
};

// The reply to each job. Several go in a batch, and one alone may be of any size.
absl::StatusOr<std::vector<Reply>> RunJobs(const Client& client, std::span<const Job> jobs,
                                           const CallOptions& call);

// The one number of a result over all axes.
Scalar ScalarOf(const Result& result);

// The same bytes as real numbers. A complex array gains a last axis, of its two parts.
Array AsReal(Array array);

// A dense array as a vector, in the order of its bytes. Vectors share their kernels.
Array Flatten(Array array);

}  // namespace warpfold::cli
