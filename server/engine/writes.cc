#include "server/engine/writes.h"

#include <algorithm>
#include <utility>

#include "common/status.h"

namespace warpfold {
namespace {

void SetLife(Resident& tensor, std::optional<double> seconds) {
  using Clock = Resident::Clock;
  if (!seconds) return;
  tensor.expiry =
      Clock::now() + std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(*seconds));
}

}  // namespace

absl::StatusOr<size_t> Writes::Stage(const Destination& destination, const Room& room) {
  WF_ASSIGN_OR_RETURN(const Resident* target, TargetOf(destination, claim_));
  if (target == nullptr) return StageNew(destination, room);

  const Array& value = room.value;
  const size_t position =
      std::ranges::find(drafts_, target->name, &Resident::name) - drafts_.begin();
  if (position == drafts_.size()) {
    drafts_.push_back(*target);
    // Once for each tensor, and before any kernel is aimed at its memory.
    if (claim_.Mutates(target->name)) WF_RETURN_IF_ERROR(Unshare(drafts_.back()));
  }
  Resident& draft = drafts_[position];
  WF_ASSIGN_OR_RETURN(const Array elements,
                      Aim(destination, draft, value.dtype, value.layout.shape));

  if (destination.kind == Destination::kAppend) {
    // No reader looks past the rows that it was shown.
    WF_RETURN_IF_ERROR(runner_.Copy(value, elements));
    draft.array.layout.shape[0] += elements.layout.shape[0];
  } else {
    WF_ASSIGN_OR_RETURN(Pass edit, destination.kind == Destination::kAdd
                                       ? runner_.PrepareAdd(value, elements)
                                       : runner_.PrepareAssign(value, elements));
    edits_.push_back(std::move(edit));
  }
  return position;
}

absl::StatusOr<size_t> Writes::StageNew(const Destination& destination, const Room& room) {
  if (room.home) WF_RETURN_IF_ERROR(runner_.Copy(room.value, *room.home));
  Array value = room.home.value_or(room.value);
  const Shape& shape = value.layout.shape;
  const int64_t capacity = shape.empty() ? 0 : std::max(shape[0], destination.capacity_rows);
  drafts_.push_back(
      {.name = destination.target.name, .array = std::move(value), .capacity_rows = capacity});
  SetLife(drafts_.back(), destination.ttl_seconds);
  return drafts_.size() - 1;
}

size_t Writes::Stage(const RunningState& running, Array state) {
  const Resident* present = claim_.Peek(running.name);
  Resident& draft = drafts_.emplace_back(present != nullptr ? *present : Resident{running.name});
  draft.capacity_rows = state.layout.shape[0];
  draft.array = std::move(state);
  SetLife(draft, running.ttl_seconds);
  return drafts_.size() - 1;
}

// The claim has waited for every reader but those that pinned the memory.
absl::Status Writes::Unshare(Resident& tensor) {
  const Array& shared = tensor.array;
  if (shared.block->pins == 0) return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(
      Array copy, Within("copying a tensor that a stream, a download or a batch is still reading",
                         Array::Allocate(*shared.base.station, Pool::kResident, shared.dtype,
                                         shared.layout, shared.block->bytes)));
  WF_RETURN_IF_ERROR(runner_.Copy(shared, copy));
  tensor.array = std::move(copy);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<TensorInfo>> Writes::Commit() {
  std::vector<TensorInfo> written;
  if (drafts_.empty()) return written;
  if (runner_.stop().stop_requested())
    return absl::CancelledError("the call ended before it wrote");

  // Only a device that has failed for good can stop this halfway.
  for (const Pass& edit : edits_) WF_RETURN_IF_ERROR(runner_.RunToTheEnd(edit));
  resources_.store.Publish(drafts_);
  written.reserve(drafts_.size());
  for (const Resident& tensor : drafts_) written.push_back(tensor.Describe());
  return written;
}

}  // namespace warpfold
