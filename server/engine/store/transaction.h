// One call's changes to resident tensors, which happen all or not at all.
#pragma once

#include <memory>
#include <vector>

#include "common/request.h"
#include "server/engine/store/destination.h"
#include "server/engine/store/persistence.h"

namespace warpfold {

// Staging does all that can be refused, such as allocating and compiling, and changes nothing that
// another call can see. Each Stage gives the position of its tensor in what Commit returns.
//
// Only the disk can refuse later. What is saved of a write in place is its outcome, so the write
// comes first, while the claim keeps readers away, and is undone if the saving fails.
class Transaction {
 public:
  // `claim` must cover every destination. The arguments must outlive this.
  Transaction(const Store::Claim& claim, Dispatcher& dispatcher)
      : store_(claim.store()), claim_(claim), dispatcher_(dispatcher) {}

  // Staged rows may still be on their way, and must not land after the claim has gone to another.
  ~Transaction() { dispatcher_.Wait().IgnoreError(); }

  // `placement` is from PlaceValue for this destination, which is resident, and holds the value.
  // `source` is as in Change.
  absl::StatusOr<size_t> Stage(const Destination& destination, const Placement& placement,
                               SavingSource* source = nullptr);

  // Replaces a running state's bytes. It keeps its id and, unless given others, its expiry and
  // spec.
  size_t Stage(const RunningState& running, DeviceTensor state,
               std::shared_ptr<const RunningSpec> spec);

  // Stages a version that has the elements of the last.
  size_t Stage(ResidentTensor reshaped);

  // Waits for the work that has been enqueued, and then makes the changes.
  absl::StatusOr<std::vector<TensorInfo>> Commit();

 private:
  size_t AddDraft(ResidentTensor tensor, Change change);
  absl::StatusOr<size_t> StageNew(const Destination& destination, const Placement& placement,
                                  SavingSource* source);
  bool TouchesDisk(const ResidentTensor& draft) const;
  absl::StatusOr<std::vector<Update>> PrepareUndo();
  absl::Status CopyIfPinned(ResidentTensor& tensor);
  absl::Status RunToTheEnd(std::vector<Update>& updates);

  Store& store_;
  const Store::Claim& claim_;
  Dispatcher& dispatcher_;
  std::vector<ResidentTensor> drafts_;  // The next version of each tensor.
  std::vector<Change> changes_;         // One for each draft.
  std::vector<Update> updates_;
  std::vector<DeviceTensor> overwritten_;  // By those.
};

}  // namespace warpfold
