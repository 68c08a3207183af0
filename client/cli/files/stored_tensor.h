// A tensor that a file holds, and that has not been read yet.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/files/array.h"

namespace warpfold::cli {

struct Contents {
  Array array;  // If unreadable: the stored bytes, and the shape unless those bytes declare it.
  absl::Status unreadable;  // Not OK if the tensor is sound, but of a type that Warpfold lacks.
};

struct StoredTensor {
  std::string key;
  int64_t position = 0;  // Rises from the start of the file to its end.
  int64_t size = 0;      // About how many bytes it has once it is read.
  SharedBytes pages;     // All of the file that reading and using it can bring into memory.

  // Any thread may call it. An error means that the file is damaged, and does not name the tensor.
  std::function<absl::StatusOr<Contents>()> read;
};

}  // namespace warpfold::cli
