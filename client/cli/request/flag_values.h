// The kinds of value that several flags take.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/flags.h"
#include "client/cli/usage.h"

namespace warpfold::cli {

// Sets `target` if the flag was given.
template <typename Parser, typename Target>
absl::Status ParseFlag(const char* flag, const FlagText& text, Parser parse, Target& target) {
  if (!text) return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(target, Usage(flag, parse(*text)));
  return absl::OkStatus();
}

absl::StatusOr<double> ParseReal(const std::string& text);
absl::StatusOr<double> ParseSeconds(const std::string& text);  // More than 0.
absl::StatusOr<uint64_t> ParseVersion(const std::string& text);
absl::StatusOr<uint64_t> ParseId(const std::string& text);  // Not 0.
absl::StatusOr<int64_t> ParseExtent(const std::string& text);

// Items separated by commas.
absl::StatusOr<std::vector<std::string>> ParseList(const std::string& text);
absl::StatusOr<std::vector<double>> ParseReals(const std::string& text);
absl::StatusOr<std::vector<int64_t>> ParseExtents(const std::string& text);

}  // namespace warpfold::cli
