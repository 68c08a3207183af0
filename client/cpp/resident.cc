#include "client/cpp/resident.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold {
namespace {

struct Interval {
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  int64_t step = 1;
};
struct NewAxis {};
struct Ellipsis {};
using Index = std::variant<int64_t, Interval, NewAxis, Ellipsis>;

template <typename Kind>
size_t CountOf(const std::vector<Index>& indices) {
  return std::ranges::count_if(
      indices, [](const Index& index) { return std::holds_alternative<Kind>(index); });
}

absl::Status NotAnIndex(absl::string_view text) {
  return Invalid(Quoted(std::string(text)),
                 " is not an index; use an integer, start:stop:step, None or ...");
}

absl::StatusOr<Index> ParseSlice(absl::string_view text) {
  std::vector<std::optional<int64_t>> parts;
  for (const absl::string_view part : absl::StrSplit(text, ':')) {
    parts.emplace_back();
    if (absl::StripAsciiWhitespace(part).empty()) continue;
    if (!absl::SimpleAtoi(part, &parts.back().emplace())) return NotAnIndex(text);
  }
  if (parts.size() > 3) return NotAnIndex(text);
  parts.resize(3);
  if (parts[2] == 0) return Invalid("the step of ", Quoted(std::string(text)), " is zero");
  // The lowest integer has no magnitude, and selects what the next one does.
  const int64_t step = std::max(parts[2].value_or(1), -std::numeric_limits<int64_t>::max());
  return Interval{parts[0], parts[1], step};
}

absl::StatusOr<Index> ParseIndex(absl::string_view text) {
  if (text == "...") return Ellipsis{};
  if (text == "None" || text == "newaxis" || text == "np.newaxis") return NewAxis{};
  if (absl::StrContains(text, ':')) return ParseSlice(text);
  if (int64_t position = 0; absl::SimpleAtoi(text, &position)) return position;
  return NotAnIndex(text);
}

// The result has an index for each of `rank` axes, and no Ellipsis.
absl::StatusOr<std::vector<Index>> ParseIndices(absl::string_view text, size_t rank) {
  text = absl::StripSuffix(absl::StripAsciiWhitespace(text), ",");
  std::vector<Index> indices;
  for (const absl::string_view item : absl::StrSplit(text, ',')) {
    WF_ASSIGN_OR_RETURN(indices.emplace_back(), ParseIndex(absl::StripAsciiWhitespace(item)));
  }
  if (CountOf<Ellipsis>(indices) > 1) return Invalid("'...' may appear only once");
  const size_t given = CountOf<int64_t>(indices) + CountOf<Interval>(indices);
  if (given > rank) return Invalid("too many indices: ", given, " for a tensor of rank ", rank);

  auto gap = std::ranges::find_if(
      indices, [](const Index& index) { return std::holds_alternative<Ellipsis>(index); });
  if (gap != indices.end()) gap = indices.erase(gap);
  indices.insert(gap, rank - given, Interval{});
  return indices;
}

struct Range {
  int64_t first = 0;
  int64_t length = 0;
};

// Python's rule: a negative bound counts from the end, and a bound that is still outside is
// clamped.
Range Resolve(const Interval& slice, int64_t extent) {
  const bool forward = slice.step > 0;
  const int64_t lowest = forward ? 0 : -1;
  const int64_t highest = lowest + extent;
  const auto clamp = [&](std::optional<int64_t> bound, int64_t otherwise) {
    return bound ? std::clamp(*bound < 0 ? *bound + extent : *bound, lowest, highest) : otherwise;
  };
  const int64_t start = clamp(slice.start, forward ? lowest : highest);
  const int64_t stop = clamp(slice.stop, forward ? highest : lowest);
  const int64_t distance = forward ? stop - start : start - stop;
  if (distance <= 0) return {};
  return {start, (distance - 1) / std::abs(slice.step) + 1};
}

}  // namespace

absl::StatusOr<Layout> Slice(const Layout& layout, std::string_view index) {
  WF_RETURN_IF_ERROR(FootprintOf(layout).status());
  WF_ASSIGN_OR_RETURN(const std::vector<Index> indices,
                      ParseIndices({index.data(), index.size()}, layout.shape.size()));
  const std::vector<int64_t> strides = StridesOf(layout);
  Layout result{.offset = layout.offset};
  size_t axis = 0;
  for (const Index& item : indices) {
    if (std::holds_alternative<NewAxis>(item)) {
      result.shape.push_back(1);
      result.strides.push_back(0);
      continue;
    }
    const int64_t extent = layout.shape[axis];
    if (const auto* slice = std::get_if<Interval>(&item)) {
      const Range range = Resolve(*slice, extent);
      result.offset += range.first * strides[axis];
      result.shape.push_back(range.length);
      // A step that is never taken may be large enough to overflow.
      result.strides.push_back(strides[axis] * (range.length > 1 ? slice->step : 1));
    } else {
      const int64_t position = std::get<int64_t>(item);
      if (position < -extent || position >= extent) {
        return Invalid("index ", position, " is outside axis ", axis, ", whose extent is ", extent);
      }
      result.offset += (position < 0 ? position + extent : position) * strides[axis];
    }
    ++axis;
  }
  WF_ASSIGN_OR_RETURN(const int64_t count, ElementCount(result.shape));
  return count == 0 ? Layout{result.shape} : result;
}

absl::StatusOr<ResidentView> Slice(const TensorInfo& tensor, std::string_view index) {
  WF_ASSIGN_OR_RETURN(Layout layout, Slice(Layout{tensor.shape}, index));
  return ResidentView{tensor.name, std::move(layout), tensor.id};
}

}  // namespace warpfold
