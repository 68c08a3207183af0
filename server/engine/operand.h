// Finds the data that a call's operands refer to.
#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "common/request.h"
#include "server/engine/array.h"
#include "server/engine/regions.h"
#include "server/engine/store.h"

namespace warpfold {

// The results of a batch's steps so far, or the errors that they ended with.
using EarlierSteps = std::vector<absl::StatusOr<std::vector<Array>>>;

// Adds the tensor that `operand` reads, if it is resident.
void AddNeed(const Operand& operand, Store::Needs& needs);

// Keeps the regions that a call reads mapped. For one thread at a time.
class Resolver {
 public:
  // `steps` is null outside a batch.
  Resolver(const Regions& regions, const EarlierSteps* steps) : regions_(regions), steps_(steps) {}

  // A streamed tensor has no memory yet, and 0 in place of an unknown extent.
  absl::StatusOr<Array> Resolve(const Operand& operand, const Store::Claim& claim);

  // Call it after the last read, and before anything that was computed from them is used.
  absl::Status CheckRegions() const;

 private:
  absl::StatusOr<Array> ResolveShared(const SharedView& view);
  absl::StatusOr<Array> ResolveStep(const StepResult& reference) const;

  const Regions& regions_;
  const EarlierSteps* steps_;
  std::vector<std::pair<std::shared_ptr<const Region>, int64_t>> read_;  // Each up to that byte.
};

bool IsStreamed(const Operand& operand);

// Whether the operand is streamed, and has as many rows as are sent.
bool IsOpenEnded(const Operand& operand);

}  // namespace warpfold
