// Collecting bytes that may not fit in memory.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/files/array.h"
#include "client/cli/files/file_system.h"

namespace warpfold::cli {

// Keeps up to kHeldBytes in memory, and more than that in a nameless file under $TMPDIR.
class Spool {
 public:
  absl::Status Append(std::string_view bytes);
  absl::StatusOr<SharedBytes> Finish() &&;

 private:
  absl::Status Spill();

  std::string held_;
  File file_;
};

}  // namespace warpfold::cli
