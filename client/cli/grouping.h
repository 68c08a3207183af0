// From --segments, --groups and --num-groups to a request. Mistakes in the flags are marked with
// Usage.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "client/cli/flags.h"
#include "client/cli/inputs.h"
#include "common/request.h"

namespace warpfold::cli {

struct Grouping {
  // `operand` stands for `keys`.
  void AddTo(ReduceRequest& request, Operand operand) const;

  Input keys;
  std::optional<int64_t> num_groups;  // Absent if the keys are offsets, and not ids.
};

// Absent without those flags.
absl::StatusOr<std::optional<Grouping>> LoadGrouping(const RequestFlags& flags,
                                                     const Lookup& lookup);

// Blames any of those flags that was given.
absl::Status RefuseGrouping(const RequestFlags& flags, const char* why);

}  // namespace warpfold::cli
