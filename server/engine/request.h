// What can be told from a request itself, before any data is touched.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "server/device/device.h"
#include "server/engine/options.h"
#include "server/engine/store.h"

namespace warpfold {

// Whether the request's parts go together.
absl::Status CheckRequest(const ReduceRequest& request);

// An unknown extent must be on the first axis of the whole, and no other input may fix it.
absl::Status CheckOpenEnded(std::span<const Operand> inputs, std::span<const TensorType> types);

// Whether the request takes or gives a partial state, running or not.
bool HasStates(const ReduceRequest& request);

// Whether the request, which has a running state, does more than read it.
bool WritesRunningState(const ReduceRequest& request);

// The names that a request writes to, and if asked those that its operands read.
absl::StatusOr<Store::Needs> NeedsOf(const ReduceRequest& request, bool with_operands);

absl::Status CheckElements(const Shape& shape, const EngineOptions& limits);

// The same, and the forced strategy.
absl::Status CheckLimits(const Problem& problem, const Tuning& tuning, const EngineOptions& limits);

// Whether the axes that tables add to the outputs' `shape` leave results that can exist.
absl::Status CheckResultShapes(const Shape& shape, std::span<const Reduction> reductions);

// What would run first on inputs that are sent inline.
struct Request {
  Task task;
  Problem problem;
  decltype(Explanation::results) results;
};

absl::StatusOr<Request> Prepare(std::span<const TensorType> inputs, const ReduceSpec& spec,
                                const EngineOptions& limits);

}  // namespace warpfold
