// One call's changes to resident tensors, which happen all or not at all.
#pragma once

#include <vector>

#include "common/request.h"
#include "server/engine/store/destination.h"

namespace warpfold {

// Staging does all that can be refused, such as allocating and compiling, and changes nothing that
// another call can see. Each Stage gives the position of its tensor in what Commit returns.
class Transaction {
 public:
  // `claim` must cover every destination. The arguments must outlive this.
  Transaction(Store& store, const Store::Claim& claim, Dispatcher& dispatcher)
      : store_(store), claim_(claim), dispatcher_(dispatcher) {}

  // Staged rows may still be on their way, and must not land after the claim has gone to another.
  ~Transaction() { dispatcher_.Wait().IgnoreError(); }

  // `placement` is from PlaceValue for this destination, which is resident, and holds the value.
  absl::StatusOr<size_t> Stage(const Destination& destination, const Placement& placement);

  // Replaces a running state's bytes, keeping its id and, unless told otherwise, its expiry.
  size_t Stage(const RunningState& running, DeviceTensor state);

  // Waits for the work that has been enqueued, and then makes the changes.
  absl::StatusOr<std::vector<TensorInfo>> Commit();

 private:
  absl::StatusOr<size_t> StageNew(const Destination& destination, const Placement& placement);
  absl::Status CopyIfPinned(ResidentTensor& tensor);
  absl::Status UpdateInPlace();

  Store& store_;
  const Store::Claim& claim_;
  Dispatcher& dispatcher_;
  std::vector<ResidentTensor> drafts_;  // The next version of each tensor.
  std::vector<Update> updates_;
};

}  // namespace warpfold
