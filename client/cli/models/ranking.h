// Putting the rows of a report in order. Each row has a `name`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::cli {

// Compares runs of digits as numbers, so that "layer.2" comes before "layer.10".
inline bool ComesBefore(std::string_view a, std::string_view b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  const auto digits = [](auto from, auto end) {
    return std::find_if_not(from, end, absl::ascii_isdigit) - from;
  };
  const auto left_a = digits(in_a, a.end());
  const auto left_b = digits(in_b, b.end());
  // Where they part within a number, or both at the start of one, the shorter number is the less.
  const bool within = in_a != a.begin() && absl::ascii_isdigit(in_a[-1]);
  if (left_a != left_b && (within || (left_a > 0 && left_b > 0))) return left_a < left_b;
  return a < b;
}

template <typename Row>
void SortByName(std::vector<Row>& rows) {
  std::ranges::sort(rows, ComesBefore, &Row::name);
}

inline double Share(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

// A value of --sort. Rows with a higher score come first, and no score is NaN.
template <typename Row>
struct SortColumn {
  const char* name;
  std::function<double(const Row&)> score;
};

// The column "name" gives all rows the same score.
template <typename Row>
absl::StatusOr<SortColumn<Row>> FindColumn(std::vector<SortColumn<Row>> columns,
                                           const std::string& name) {
  columns.insert(columns.begin(), {"name", [](const Row&) { return 0.0; }});
  std::string names;
  for (const SortColumn<Row>& column : columns) {
    if (column.name == name) return column;
    absl::StrAppend(&names, names.empty() ? "" : ", ", column.name);
  }
  return Invalid(Quoted(name), " is not one of ", names);
}

// Rows of equal score go by name.
template <typename Row>
void SortByColumn(const SortColumn<Row>& column, std::vector<Row>& rows) {
  std::ranges::sort(rows, [&](const Row& a, const Row& b) {
    const double of_a = column.score(a);
    const double of_b = column.score(b);
    return of_a == of_b ? ComesBefore(a.name, b.name) : of_a > of_b;
  });
}

}  // namespace warpfold::cli
