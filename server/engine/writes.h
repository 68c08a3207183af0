// One call's changes to resident tensors, which happen all or not at all.
#pragma once

#include <vector>

#include "common/request.h"
#include "server/engine/destination.h"
#include "server/engine/resources.h"
#include "server/engine/runner.h"

namespace warpfold {

// Staging does all that can be refused, such as allocating and compiling, and changes nothing that
// another call can see. Each staging gives the position of its tensor in what Commit returns.
class Writes {
 public:
  // `claim` must cover every destination, and outlive this.
  Writes(Resources& resources, Runner& runner, const Store::Claim& claim)
      : resources_(resources), runner_(runner), claim_(claim) {}

  // `room` is from MakeRoom for this destination, which is resident, and holds the value.
  absl::StatusOr<size_t> Stage(const Destination& destination, const Room& room);

  // Replaces a running state's bytes, keeping its id and, unless told otherwise, its expiry.
  size_t Stage(const RunningState& running, Array state);

  absl::StatusOr<std::vector<TensorInfo>> Commit();

 private:
  absl::StatusOr<size_t> StageNew(const Destination& destination, const Room& room);
  absl::Status Unshare(Resident& tensor);

  Resources& resources_;
  Runner& runner_;
  const Store::Claim& claim_;
  std::vector<Resident> drafts_;
  std::vector<Pass> edits_;
};

}  // namespace warpfold
