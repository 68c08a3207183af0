#include "server/device/grouping/host_grouper.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <string>
#include <utility>

#include "common/status.h"
#include "server/device/grouping/runs.h"

namespace warpfold {
namespace {

constexpr int64_t kWordBytes = sizeof(int64_t);

// With more offsets than this, a kernel checks them faster than one core of the host.
constexpr int64_t kWorthAKernel = int64_t{1} << 18;

// Ids that are sorted between two looks at the stop token.
constexpr int64_t kIdsBetweenStops = int64_t{1} << 20;

// Keys are used where they lie if kernels take their type, and nobody can change them after the
// check. All others are first converted to a dense i64 array.
bool NeedConversion(const GroupKeys& keys) {
  const auto& [dtype, layout] = keys.type;
  const bool taken = dtype == DType::kI64 || (dtype == DType::kI32 && keys.kind == keys.kGroups);
  return !taken || !IsDense(layout) || keys.must_copy;
}

DType CheckedType(const GroupKeys& keys) {
  return NeedConversion(keys) ? DType::kI64 : keys.type.dtype;
}

absl::StatusOr<Task> TaskOver(const Reduction& reduction, const std::vector<TensorType>& inputs,
                              const ReduceSpec& axes = {}) {
  WF_ASSIGN_OR_RETURN(const fold::Fold fold, InternalFold(reduction, inputs));
  WF_ASSIGN_OR_RETURN(const Problem problem, MakeProblem(inputs, axes));
  return MakeTask(fold, inputs, problem);
}

// A u64 that i64 cannot hold becomes negative, and so is out of range.
absl::StatusOr<Task> ConversionTask(const GroupKeys& keys) {
  return TaskOver({.op = "max", .map = "i64(x)"}, {keys.type}, {.axes = Shape()});
}

// Gives the position of the first id that is out of range, or -1.
absl::StatusOr<Task> StrayIdTask(const GroupKeys& keys) {
  return TaskOver(
      {.op = "first_index", .map = "x < 0 || x >= count", .params = {{"count", keys.count}}},
      {{CheckedType(keys), {keys.type.layout.shape}}});
}

// Gives the length of the longest segment, or INT64_MAX if the offsets fall.
absl::StatusOr<Task> LongestSegmentTask(const GroupKeys& keys) {
  return TaskOver({.op = "max", .map = "y < x ? fall : y - x", .params = {{"fall", INT64_MAX}}},
                  {{DType::kI64, {{keys.count}}}, {DType::kI64, {{keys.count}, {}, 1}}});
}

bool Scatters(const HostGrouper::Options& options, const GroupedFold& fold) {
  return options.scatters && fold.keys.kind == GroupKeys::kGroups &&
         fold.fused->MayScatter(fold.block.outputs);
}

// A counting sort, which keeps each group's positions in order. Gives the largest group's size.
template <typename Id>
absl::StatusOr<int64_t> SortById(std::span<const Id> ids, std::span<int64_t> offsets,
                                 std::span<int64_t> order, const std::stop_token& stop) {
  const auto from_the_last = [&](const auto& visit) {
    for (int64_t k = std::ssize(ids); k-- > 0;) {
      if (k % kIdsBetweenStops == 0 && stop.stop_requested()) {
        return absl::CancelledError("the call ended while its groups were sorted");
      }
      visit(k);
    }
    return absl::OkStatus();
  };
  std::ranges::fill(offsets, 0);
  WF_RETURN_IF_ERROR(from_the_last([&](int64_t k) { ++offsets[ids[k]]; }));
  const int64_t largest = std::ranges::max(offsets);
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  WF_RETURN_IF_ERROR(from_the_last([&](int64_t k) { order[--offsets[ids[k]]] = k; }));
  return largest;
}

class HostGrouping : public Grouping {
 public:
  HostGrouping(HostGrouper::Options options, GroupKeys keys, Workspace& workspace)
      : options_(options), keys_(std::move(keys)), space_{workspace, options.shared_with_host} {}

  absl::Status Check(const Memory& given) {
    const int size = SizeOf(keys_.type.dtype);
    keys_.must_copy |= given.address % size != 0;
    const int64_t length = keys_.type.layout.shape[0];
    if (NeedConversion(keys_) && length > 0) {
      WF_ASSIGN_OR_RETURN(checked_, space_.workspace.Allocate(length * kWordBytes));
      WF_ASSIGN_OR_RETURN(const Memory input, space_.OnDevice(given));
      WF_ASSIGN_OR_RETURN(Task task, ConversionTask(keys_));
      WF_RETURN_IF_ERROR(space_.workspace.Launch(std::move(task), {&input, 1}, {&checked_, 1}));
    } else {
      checked_ = given.Slice(keys_.type.layout.offset * size, length * size);
    }
    return keys_.kind == GroupKeys::kSegments ? Within("segments", CheckOffsets(given))
                                              : Within("groups", CheckIds(given));
  }

  absl::Status CheckExtent(int64_t extent) const override {
    if (keys_.kind == GroupKeys::kGroups || offsets().back() <= extent) return absl::OkStatus();
    return Invalid("segments ends at ", offsets().back(), ", but axis ", keys_.axis, " has ",
                   extent, " positions");
  }

  absl::Status Fold(const GroupedFold& fold, std::span<const Memory> inputs,
                    std::span<const Memory> outputs) override {
    WF_ASSIGN_OR_RETURN(const BlockRuns runs,
                        keys_.kind == GroupKeys::kSegments ? ClipSegments(fold) : GroupRuns(fold));
    if (runs.runs.count == 0) return absl::OkStatus();
    return FoldRuns(space_, fold, runs, inputs, outputs);
  }

 private:
  std::span<const int64_t> offsets() const { return checked_.As<const int64_t>(); }

  // Runs a task whose every input is the checked keys, and whose result is one i64.
  absl::StatusOr<int64_t> Compute(absl::StatusOr<Task> task) const {
    WF_RETURN_IF_ERROR(task.status());
    // A kernel's addresses are aligned, so a view's offset goes in the task.
    WF_ASSIGN_OR_RETURN(Memory keys, space_.OnDevice(checked_));
    const int64_t skew = keys.on_host ? 0 : static_cast<int64_t>(keys.address % 16);
    keys.address -= skew;
    const std::vector inputs(task->plan.inputs, keys);
    for (size_t k = 0; k < inputs.size(); ++k) {
      task->plan.origin[k] += skew / SizeOf(CheckedType(keys_));
    }
    WF_ASSIGN_OR_RETURN(const Memory result, space_.workspace.Allocate(kWordBytes));
    WF_RETURN_IF_ERROR(space_.workspace.Launch(*std::move(task), inputs, {&result, 1}));
    WF_ASSIGN_OR_RETURN(const Memory answer, space_.OnHost(result));
    return answer.As<const int64_t>()[0];
  }

  // As the caller wrote it.
  absl::StatusOr<std::string> KeyText(const Memory& given, int64_t position) const {
    const auto& [dtype, layout] = keys_.type;
    const int64_t element = layout.offset + position * StridesOf(layout)[0];
    WF_ASSIGN_OR_RETURN(const Memory key,
                        space_.OnHost(given.Slice(element * SizeOf(dtype), SizeOf(dtype))));
    return ToString(ReadElement(dtype, key.As().data()));
  }

  absl::Status CheckOffsets(const Memory& given) {
    longest_segment_ = INT64_MAX;
    if (keys_.count > kWorthAKernel) {
      WF_ASSIGN_OR_RETURN(longest_segment_, Compute(LongestSegmentTask(keys_)));
    }
    WF_ASSIGN_OR_RETURN(checked_, space_.OnHost(checked_));
    const std::span all = offsets();
    if (longest_segment_ < INT64_MAX && all[0] >= 0) return absl::OkStatus();

    const int64_t wrong = all[0] < 0 ? 0 : std::ranges::is_sorted_until(all) - all.begin();
    if (wrong == std::ssize(all)) {
      longest_segment_ = MeasureRuns(Runs::kSegments, all).longest;
      return absl::OkStatus();
    }
    WF_ASSIGN_OR_RETURN(const std::string text, KeyText(given, wrong));
    if (all[wrong] < 0) return Invalid("offset ", wrong, " is ", text, "; it is outside the axis");
    return Invalid("offset ", wrong, " is ", text, ", after ", all[wrong - 1],
                   "; offsets must not fall");
  }

  absl::Status CheckIds(const Memory& given) const {
    if (checked_.bytes == 0) return absl::OkStatus();
    WF_ASSIGN_OR_RETURN(const int64_t position, Compute(StrayIdTask(keys_)));
    if (position < 0) return absl::OkStatus();
    WF_ASSIGN_OR_RETURN(const std::string text, KeyText(given, position));
    return Invalid("id ", position, " is ", text,
                   "; it must be at least 0 and less than num_groups, which is ", keys_.count);
  }

  // Gives offsets that count from the block's start. A join leaves out the segments that the block
  // does not reach, so that each block of a stream costs only what it holds.
  absl::StatusOr<BlockRuns> ClipSegments(const GroupedFold& fold) const {
    const std::span all = offsets();
    const int64_t extent = fold.block.length;
    if (fold.start == 0 && all.back() <= extent) {
      return BlockRuns{
          0, {Runs::kSegments, keys_.count, all.back() - all.front(), longest_segment_}, checked_};
    }
    BlockRuns runs;
    int64_t end = keys_.count;
    if (fold.output == GroupedFold::kJoinStates) {
      runs.first =
          std::max<int64_t>(std::ranges::upper_bound(all, fold.start) - all.begin() - 1, 0);
      end = std::clamp<int64_t>(std::ranges::lower_bound(all, fold.start + extent) - all.begin(),
                                runs.first, end);
    }
    WF_ASSIGN_OR_RETURN(runs.keys, space_.AllocateWords(end - runs.first + 1));
    const std::span clipped = runs.keys.As<int64_t>();
    std::ranges::transform(
        all.subspan(runs.first, clipped.size()), clipped.begin(),
        [&](int64_t at) { return std::clamp<int64_t>(at - fold.start, 0, extent); });
    runs.runs = MeasureRuns(Runs::kSegments, clipped);
    return runs;
  }

  absl::StatusOr<BlockRuns> GroupRuns(const GroupedFold& fold) const {
    const DType type = CheckedType(keys_);
    const int64_t extent = fold.block.length;
    Memory ids = checked_.Slice(fold.start * SizeOf(type), extent * SizeOf(type));
    if (Scatters(options_, fold)) {
      return BlockRuns{0, {Runs::kScattered, keys_.count, extent, 0, 0, type}, std::move(ids)};
    }
    BlockRuns runs = {.runs = {Runs::kSorted, keys_.count, extent}};
    WF_ASSIGN_OR_RETURN(ids, space_.OnHost(ids));
    WF_RETURN_IF_ERROR(space_.workspace.Wait());  // Others can use the device during the sort.
    WF_ASSIGN_OR_RETURN(runs.keys, space_.AllocateWords(keys_.count + 1));
    WF_ASSIGN_OR_RETURN(const Memory order, space_.AllocateWords(extent));
    const auto sort = [&](auto typed) {
      return SortById(typed, runs.keys.As<int64_t>(), order.As<int64_t>(), space_.workspace.stop());
    };
    WF_ASSIGN_OR_RETURN(runs.runs.longest, type == DType::kI32 ? sort(ids.As<const int32_t>())
                                                               : sort(ids.As<const int64_t>()));
    WF_ASSIGN_OR_RETURN(runs.order, space_.OnDevice(order));
    return runs;
  }

  const HostGrouper::Options options_;
  GroupKeys keys_;
  const KeyWorkspace space_;
  Memory checked_;  // Dense, of CheckedType. The host can read it if it holds offsets.
  int64_t longest_segment_ = 0;
};

}  // namespace

absl::StatusOr<Grouper::Forecast> HostGrouper::Predict(const GroupKeys& keys) const {
  Forecast forecast;
  const int64_t length = keys.type.layout.shape[0];
  if (length == 0) return forecast;
  if (NeedConversion(keys)) {
    WF_ASSIGN_OR_RETURN(Task task, ConversionTask(keys));
    forecast = {{std::move(task)}, length * kWordBytes};
  }
  if (keys.kind == GroupKeys::kGroups || keys.count > kWorthAKernel) {
    WF_ASSIGN_OR_RETURN(
        Task task, keys.kind == GroupKeys::kGroups ? StrayIdTask(keys) : LongestSegmentTask(keys));
    forecast.tasks.push_back(std::move(task));
  }
  return forecast;
}

Grouper::Forecast HostGrouper::Predict(const GroupedFold& fold) const {
  const int64_t extent = fold.block.length;
  Runs runs = {Runs::kSegments, fold.keys.count, extent, CeilDiv(extent, fold.keys.count)};
  if (Scatters(options_, fold)) {
    runs = {Runs::kScattered, runs.count, extent, 0, 0, CheckedType(fold.keys)};
  } else if (fold.keys.kind == GroupKeys::kGroups) {
    runs.kind = Runs::kSorted;
  }
  Forecast forecast = PredictRuns(fold, runs);
  if (runs.kind == Runs::kSorted) forecast.scratch_bytes += (runs.count + 1 + extent) * kWordBytes;
  return forecast;
}

absl::StatusOr<std::unique_ptr<Grouping>> HostGrouper::Open(const GroupKeys& keys, Memory memory,
                                                            Workspace& workspace) const {
  auto grouping = std::make_unique<HostGrouping>(options_, keys, workspace);
  WF_RETURN_IF_ERROR(grouping->Check(memory));
  return grouping;
}

}  // namespace warpfold
