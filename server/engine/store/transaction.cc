#include "server/engine/store/transaction.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"

namespace warpfold {
namespace {

void SetLife(ResidentTensor& tensor, std::optional<double> seconds) {
  using Clock = ResidentTensor::Clock;
  if (!seconds) return;
  tensor.expiry =
      Clock::now() + std::chrono::ceil<Clock::duration>(std::chrono::duration<double>(*seconds));
}

}  // namespace

absl::StatusOr<size_t> Transaction::Stage(const Destination& destination,
                                          const Placement& placement, SavingSource* source) {
  WF_ASSIGN_OR_RETURN(const ResidentTensor* target, TargetOf(destination, claim_));
  if (target == nullptr) return StageNew(destination, placement, source);

  const DeviceTensor& value = placement.value;
  const size_t position =
      std::ranges::find(drafts_, target->name, &ResidentTensor::name) - drafts_.begin();
  if (position == drafts_.size()) {
    AddDraft(*target, {});
    // This may move the tensor, so it comes before any update takes its address.
    if (claim_.Mutates(target->name)) WF_RETURN_IF_ERROR(CopyIfPinned(drafts_.back()));
  }
  ResidentTensor& draft = drafts_[position];
  WF_ASSIGN_OR_RETURN(const DeviceTensor elements,
                      TargetElements(destination, draft, value.dtype, value.layout.shape));
  if (draft.persistent) changes_[position].written.push_back(elements.layout);

  if (destination.kind == Destination::kAppend) {
    // Readers see only the rows that there were when they began, so this can be written now.
    WF_RETURN_IF_ERROR(CopyTensor(dispatcher_, value, elements));
    draft.data.layout.shape[0] += elements.layout.shape[0];
  } else {
    WF_ASSIGN_OR_RETURN(Update update, destination.kind == Destination::kAdd
                                           ? Update::Add(dispatcher_, value, elements)
                                           : Update::Assign(dispatcher_, value, elements));
    updates_.push_back(std::move(update));
    overwritten_.push_back(elements);
  }
  return position;
}

absl::StatusOr<size_t> Transaction::StageNew(const Destination& destination,
                                             const Placement& placement, SavingSource* source) {
  if (placement.home) WF_RETURN_IF_ERROR(CopyTensor(dispatcher_, placement.value, *placement.home));
  DeviceTensor value = placement.home.value_or(placement.value);
  const Shape& shape = value.layout.shape;
  const int64_t capacity = shape.empty() ? 0 : std::max(shape[0], destination.capacity_rows);
  ResidentTensor draft = {.name = destination.target.name,
                          .data = std::move(value),
                          .capacity_rows = capacity,
                          .persistent = destination.persist};
  SetLife(draft, destination.ttl_seconds);
  return AddDraft(std::move(draft), {.whole = true, .source = source});
}

size_t Transaction::Stage(const RunningState& running, DeviceTensor state,
                          std::shared_ptr<const RunningSpec> spec) {
  const ResidentTensor* present = claim_.Peek(running.name);
  ResidentTensor draft = present != nullptr ? *present : ResidentTensor{running.name};
  draft.capacity_rows = state.layout.shape[0];
  draft.data = std::move(state);
  draft.persistent = draft.persistent || running.persist;
  if (spec != nullptr) draft.running_spec = std::move(spec);
  SetLife(draft, running.ttl_seconds);
  return AddDraft(std::move(draft), {.whole = true});
}

size_t Transaction::Stage(ResidentTensor reshaped) { return AddDraft(std::move(reshaped), {}); }

size_t Transaction::AddDraft(ResidentTensor tensor, Change change) {
  drafts_.push_back(std::move(tensor));
  changes_.push_back(std::move(change));
  return drafts_.size() - 1;
}

bool Transaction::TouchesDisk(const ResidentTensor& draft) const {
  const ResidentTensor* last = claim_.Peek(draft.name);
  return draft.persistent || (last != nullptr && last->persistent);
}

// Copies what the updates will overwrite, and gives updates that put it back.
absl::StatusOr<std::vector<Update>> Transaction::PrepareUndo() {
  std::vector<Update> undo;
  for (const DeviceTensor& elements : overwritten_) {
    WF_ASSIGN_OR_RETURN(const DeviceTensor before,
                        Within("keeping the old elements until a write is on disk",
                               DeviceTensor::Allocate(*elements.device(), Pool::kWorking,
                                                      {elements.dtype, {elements.layout.shape}})));
    WF_RETURN_IF_ERROR(CopyTensor(dispatcher_, elements, before));
    WF_ASSIGN_OR_RETURN(undo.emplace_back(), Update::Assign(dispatcher_, before, elements));
  }
  return undo;
}

// The claim has waited for all readers except those with a pin. They keep the old memory.
absl::Status Transaction::CopyIfPinned(ResidentTensor& tensor) {
  const DeviceTensor& shared = tensor.data;
  if (!IsPinned(shared.memory)) return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(
      DeviceTensor copy,
      Within("copying a tensor that a stream, a download or a batch is still reading",
             store_.quota().Allocate(*shared.device(), shared, shared.memory.bytes)));
  WF_RETURN_IF_ERROR(CopyTensor(dispatcher_, shared, copy));
  tensor.data = std::move(copy);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<TensorInfo>> Transaction::Commit() {
  std::vector<Change> on_disk;
  for (size_t k = 0; k < drafts_.size(); ++k) {
    changes_[k].tensor = &drafts_[k];
    if (TouchesDisk(drafts_[k])) on_disk.push_back(std::move(changes_[k]));
  }
  std::vector<Update> undo;
  if (!on_disk.empty()) {
    WF_ASSIGN_OR_RETURN(undo, PrepareUndo());
  }
  WF_RETURN_IF_ERROR(dispatcher_.Wait());
  std::vector<TensorInfo> written;
  if (drafts_.empty()) return written;
  if (dispatcher_.stop().stop_requested()) {
    return absl::CancelledError("the call ended before it wrote");
  }
  WF_RETURN_IF_ERROR(RunToTheEnd(updates_));
  store_.Stamp(drafts_);
  if (!on_disk.empty()) {
    const absl::Status saved = store_.context().persistence->Save(store_, on_disk, dispatcher_);
    if (!saved.ok()) WF_RETURN_IF_ERROR(RunToTheEnd(undo));
    WF_RETURN_IF_ERROR(saved);
  }
  store_.Publish(drafts_);
  written.reserve(drafts_.size());
  for (const ResidentTensor& tensor : drafts_) written.push_back(tensor.Describe());
  return written;
}

// Only a device that has failed for good can stop this halfway.
absl::Status Transaction::RunToTheEnd(std::vector<Update>& updates) {
  dispatcher_.BeginUninterruptible();
  const absl::Cleanup end = [this] { dispatcher_.EndUninterruptible(); };
  for (Update& update : updates) WF_RETURN_IF_ERROR(std::move(update).Launch(dispatcher_));
  return dispatcher_.Wait();
}

}  // namespace warpfold
