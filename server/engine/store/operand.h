// Finds the data that a call's operands refer to.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "common/request.h"
#include "server/engine/regions/regions.h"
#include "server/engine/resources/device_tensor.h"
#include "server/engine/store/store.h"

namespace warpfold {

// The results of a batch's steps so far, or the errors that they ended with.
using EarlierSteps = std::vector<absl::StatusOr<std::vector<DeviceTensor>>>;

// Adds the tensor that `operand` reads, if it is resident.
void AddNeed(const Operand& operand, Store::Needs& needs);

// Keeps the regions that a call reads mapped. For one thread at a time.
class OperandResolver {
 public:
  // `steps` is null outside a batch.
  OperandResolver(const Regions& regions, const EarlierSteps* steps)
      : regions_(&regions), steps_(steps) {}

  // A streamed tensor has no memory yet, and 0 in place of an unknown extent.
  absl::StatusOr<DeviceTensor> Resolve(const Operand& operand, const Store::Claim& claim);

  // Fails if shared memory shrank while it was read. Call it after the last read is enqueued, and
  // before using anything that was computed from it.
  absl::Status CheckRegions() const;

 private:
  absl::StatusOr<DeviceTensor> ResolveShared(const SharedView& view, const std::string& space);
  absl::StatusOr<DeviceTensor> ResolveOnGpu(const SharedView& view, const std::string& space) const;
  absl::StatusOr<DeviceTensor> ResolveStep(const StepResult& reference) const;

  const Regions* regions_;
  const EarlierSteps* steps_;
  std::vector<std::pair<std::shared_ptr<const Region>, int64_t>> read_;  // Each up to that byte.
};

}  // namespace warpfold
