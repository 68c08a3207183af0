#include "client/cli/request/flag_values.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/cli/inputs/literal.h"
#include "common/text.h"

namespace warpfold::cli {

absl::StatusOr<double> ParseReal(const std::string& text) {
  WF_ASSIGN_OR_RETURN(const Scalar value, ParseScalar(text));
  return ToDouble(value);
}

absl::StatusOr<double> ParseSeconds(const std::string& text) {
  WF_ASSIGN_OR_RETURN(const double seconds, ParseReal(text));
  if (seconds > 0) return seconds;
  return Invalid(Quoted(text), " is not a positive number of seconds");
}

absl::StatusOr<uint64_t> ParseVersion(const std::string& text) {
  if (uint64_t version = 0; absl::SimpleAtoi(text, &version)) return version;
  return Invalid(Quoted(text), " is not a version; ls shows each tensor's");
}

absl::StatusOr<uint64_t> ParseId(const std::string& text) {
  if (uint64_t id = 0; absl::SimpleAtoi(text, &id) && id != 0) return id;
  return Invalid(Quoted(text), " is not an id; stat shows a state's");
}

absl::StatusOr<int64_t> ParseExtent(const std::string& text) {
  if (int64_t extent = 0; absl::SimpleAtoi(text, &extent) && extent >= 0) return extent;
  return Invalid(Quoted(text), " is not an integer from 0 to 2^63 - 1");
}

absl::StatusOr<std::vector<std::string>> ParseList(const std::string& text) {
  std::vector<std::string> items = absl::StrSplit(text, ',');
  for (std::string& item : items) {
    absl::StripAsciiWhitespace(&item);
    if (item.empty()) return Invalid(Quoted(text), " has an empty item");
  }
  return items;
}

absl::StatusOr<std::vector<double>> ParseReals(const std::string& text) {
  WF_ASSIGN_OR_RETURN(const std::vector<std::string> items, ParseList(text));
  std::vector<double> reals;
  for (const std::string& item : items) {
    WF_ASSIGN_OR_RETURN(reals.emplace_back(), ParseReal(item));
  }
  return reals;
}

absl::StatusOr<std::vector<int64_t>> ParseExtents(const std::string& text) {
  WF_ASSIGN_OR_RETURN(const std::vector<std::string> items, ParseList(text));
  std::vector<int64_t> extents;
  for (const std::string& item : items) {
    WF_ASSIGN_OR_RETURN(extents.emplace_back(), ParseExtent(item));
  }
  return extents;
}

}  // namespace warpfold::cli
