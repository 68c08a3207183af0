#include "server/engine/grouping.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>
#include <variant>

#include "common/status.h"

namespace warpfold {
namespace {

// Offsets that a device checks faster than one core of the host.
constexpr int64_t kWorthAKernel = int64_t{1} << 18;

// Positions between two looks at the stop token.
constexpr int64_t kStride = int64_t{1} << 20;

// Whether keys can be checked and then used where they lie. Shared memory can change in between.
bool IsSteady(const Operand& operand, const Array& keys) {
  return keys.dense() && keys.first().address % SizeOf(keys.dtype) == 0 &&
         !std::holds_alternative<SharedView>(operand);
}

Array Slice(Array vector, int64_t start, int64_t extent) {
  vector.layout = {{extent}, {}, vector.layout.offset + start};
  return vector;
}

}  // namespace

absl::StatusOr<int64_t> GroupCount(const ReduceRequest& request, const TensorType& keys) {
  const char* name = request.segments ? "segments" : "groups";
  const Shape& shape = keys.layout.shape;
  if (shape.size() != 1 || !IsInteger(keys.dtype)) {
    return Invalid(name, " is ", Name(keys.dtype), " of shape ", ShapeToString(shape),
                   "; it must be integers along one axis");
  }
  if (request.groups) return request.num_groups;
  if (shape[0] < 1) return Invalid("segments is empty; n segments need n + 1 offsets");
  return shape[0] - 1;
}

absl::StatusOr<Grouping> Grouping::Open(Runner& runner, Station& station,
                                        const ReduceRequest& request, const Array& keys,
                                        size_t axis) {
  Grouping grouping(runner, station, request, axis);
  WF_RETURN_IF_ERROR(request.segments ? Within("segments", grouping.OpenSegments(keys))
                                      : Within("groups", grouping.OpenGroups(keys)));
  return grouping;
}

// A u64 that i64 cannot hold becomes negative, and so is out of range.
absl::StatusOr<Array> Grouping::Widened(const Array& keys) {
  WF_ASSIGN_OR_RETURN(Array wide,
                      Array::Allocate(station_, Pool::kWorking, DType::kI64, {keys.layout.shape}));
  WF_RETURN_IF_ERROR(
      runner_.Apply({.op = "max", .map = "i64(x)"}, {keys}, {.axes = Shape()}, wide));
  return wide;
}

// The one i64 that a reduction over all axes gives.
absl::StatusOr<int64_t> Grouping::Ask(const Reduction& reduction,
                                      const std::vector<Array>& inputs) {
  WF_ASSIGN_OR_RETURN(const Array result,
                      Array::Allocate(station_, Pool::kWorking, DType::kI64, {}));
  WF_RETURN_IF_ERROR(runner_.Apply(reduction, inputs, {}, result));
  int64_t answer = 0;
  WF_RETURN_IF_ERROR(runner_.Move(result.base, Place::OnHost(&answer), sizeof(answer)));
  return answer;
}

// As the caller wrote it.
absl::StatusOr<std::string> Grouping::KeyText(const Array& keys, int64_t position) {
  std::array<std::byte, sizeof(int64_t)> key;
  const int size = SizeOf(keys.dtype);
  WF_RETURN_IF_ERROR(runner_.Move(keys.first() + position * StridesOf(keys.layout)[0] * size,
                                  Place::OnHost(key.data()), size));
  return ToString(ReadElement(keys.dtype, key.data()));
}

absl::Status Grouping::OpenSegments(const Array& offsets) {
  const bool usable = offsets.dtype == DType::kI64 && IsSteady(*request_.segments, offsets);
  WF_ASSIGN_OR_RETURN(Array wide, usable ? offsets : Widened(offsets));
  WF_ASSIGN_OR_RETURN(offsets_, Words::Of(runner_, station_, wide));
  const std::span<const int64_t> all = offsets_.span();
  if (const int64_t count = std::ssize(all) - 1; count > kWorthAKernel && all[0] >= 0) {
    const Reduction longest = {
        .op = "max", .map = "y < x ? fall : y - x", .params = {{"fall", INT64_MAX}}};
    WF_ASSIGN_OR_RETURN(longest_segment_,
                        Ask(longest, {Slice(wide, 0, count), Slice(wide, 1, count)}));
    if (longest_segment_ < INT64_MAX) return absl::OkStatus();
  }

  int64_t longest = 0;
  int64_t before = std::max<int64_t>(all[0], 0);
  for (const int64_t& offset : all) {
    if (offset < before) {
      const int64_t position = &offset - all.data();
      WF_ASSIGN_OR_RETURN(const std::string text, KeyText(offsets, position));
      if (offset < 0) return Invalid("offset ", position, " is ", text, "; it is outside the axis");
      return Invalid("offset ", position, " is ", text, ", after ", before,
                     "; offsets must not fall");
    }
    longest = std::max(longest, offset - before);
    before = offset;
  }
  longest_segment_ = longest;
  return absl::OkStatus();
}

absl::Status Grouping::OpenGroups(const Array& ids) {
  const bool usable =
      (ids.dtype == DType::kI32 || ids.dtype == DType::kI64) && IsSteady(*request_.groups, ids);
  WF_ASSIGN_OR_RETURN(ids_, usable ? runner_.Bring(station_, ids) : Widened(ids));
  if (ids_.bytes() == 0) return absl::OkStatus();

  const Reduction stray = {.op = "first_index",
                           .map = "x < 0 || x >= count",
                           .params = {{"count", request_.num_groups}}};
  WF_ASSIGN_OR_RETURN(const int64_t position, Ask(stray, {ids_}));
  if (position < 0) return absl::OkStatus();

  WF_ASSIGN_OR_RETURN(const std::string text, KeyText(ids, position));
  return Invalid("id ", position, " is ", text,
                 "; it must be at least 0 and less than num_groups, which is ",
                 request_.num_groups);
}

absl::Status Grouping::CheckExtent(int64_t extent) const {
  if (request_.groups) {
    if (ids_.layout.shape[0] == extent) return absl::OkStatus();
    return Invalid("groups has ", ids_.layout.shape[0], " ids, but axis ", axis_, " has ", extent,
                   " positions");
  }
  if (request_.shard) {
    const Shape& whole = request_.shard->whole_shape;
    extent = whole.empty() ? kMaxElements : whole[axis_];
  }
  if (offsets_.span().back() <= extent) return absl::OkStatus();
  return Invalid("segments ends at ", offsets_.span().back(), ", but axis ", axis_, " has ", extent,
                 " positions");
}

absl::StatusOr<Cut> Grouping::CutAt(int64_t start, int64_t extent, bool may_scatter) {
  if (request_.segments) {
    return ClipSegments(start + (request_.shard ? request_.shard->origin[axis_] : 0), extent);
  }
  if (start + extent > ids_.layout.shape[0]) {
    return Invalid("groups has ", ids_.layout.shape[0], " ids, but axis ", axis_,
                   " has more positions");
  }
  const Array ids = Slice(ids_, start, extent);
  if (may_scatter && station_.device().reads_host_memory()) {
    return Cut{.count = request_.num_groups, .ids = ids};
  }
  return SortGroups(ids);
}

absl::StatusOr<Cut> Grouping::ClipSegments(int64_t start, int64_t extent) const {
  const std::span<const int64_t> all = offsets_.span();
  const int64_t count = std::ssize(all) - 1;
  if (start == 0 && all.back() <= extent) {
    return Cut{.count = count, .longest = longest_segment_, .offsets = offsets_};
  }

  const int64_t first =
      std::max<int64_t>(std::ranges::upper_bound(all, start) - all.begin() - 1, 0);
  const int64_t end = std::clamp<int64_t>(
      std::ranges::lower_bound(all, start + extent) - all.begin(), first, count);
  Cut cut = {.first = first, .count = end - first};
  WF_ASSIGN_OR_RETURN(cut.offsets, Words::Allocate(station_, cut.count + 1));
  std::ranges::transform(
      all.subspan(first, cut.count + 1), cut.offsets.span().begin(),
      [&](int64_t offset) { return std::clamp<int64_t>(offset - start, 0, extent); });
  cut.longest = LongestRun(cut.offsets.span());
  return cut;
}

// A counting sort, which keeps each group's positions in order.
absl::StatusOr<Cut> Grouping::SortGroups(const Array& ids) {
  WF_ASSIGN_OR_RETURN(Array wide, ids.dtype == DType::kI64 ? ids : Widened(ids));
  WF_ASSIGN_OR_RETURN(const Words words, Words::Of(runner_, station_, wide));
  const std::span<const int64_t> group_of = words.span();
  Cut cut = {.count = request_.num_groups};
  WF_ASSIGN_OR_RETURN(cut.offsets, Words::Allocate(station_, cut.count + 1));
  WF_ASSIGN_OR_RETURN(cut.order, Words::Allocate(station_, std::ssize(group_of)));
  const std::span<int64_t> offsets = cut.offsets.span();
  const std::span<int64_t> order = cut.order->span();

  const auto from_the_last = [&](const auto& visit) {
    for (int64_t k = std::ssize(group_of); k-- > 0;) {
      if (k % kStride == 0 && runner_.stop().stop_requested()) {
        return absl::CancelledError("the call ended while its groups were sorted");
      }
      visit(k);
    }
    return absl::OkStatus();
  };
  std::ranges::fill(offsets, 0);
  WF_RETURN_IF_ERROR(from_the_last([&](int64_t k) { ++offsets[group_of[k]]; }));
  cut.longest = std::ranges::max(offsets);
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  WF_RETURN_IF_ERROR(from_the_last([&](int64_t k) { order[--offsets[group_of[k]]] = k; }));
  return cut;
}

}  // namespace warpfold
