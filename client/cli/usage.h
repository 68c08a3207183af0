// Telling a wrong command line from a call that failed: they have different exit statuses.
#pragma once

#include <initializer_list>
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "common/status.h"

namespace warpfold::cli {

inline constexpr absl::string_view kUsagePayload = "warpfold.cli/usage";

// Blames an error on `argument`, a part of the command line. OK stays OK.
inline absl::Status Usage(absl::string_view argument, const absl::Status& status) {
  absl::Status blamed = Within(argument, status);
  blamed.SetPayload(kUsagePayload, absl::Cord());
  return blamed;
}

template <typename T>
absl::StatusOr<T> Usage(absl::string_view argument, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Usage(argument, result.status());
}

inline bool IsUsage(const absl::Status& status) {
  return status.GetPayload(kUsagePayload).has_value();
}

// Blames the first of the flags that was given.
inline absl::Status Refuse(std::initializer_list<std::pair<const char*, bool>> flags,
                           const char* why) {
  for (const auto& [flag, given] : flags) {
    if (given) return Usage(flag, Invalid(why));
  }
  return absl::OkStatus();
}

}  // namespace warpfold::cli
