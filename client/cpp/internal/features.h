// Refusing what an older server would ignore. Protobuf drops the fields that it does not know, so
// such a server would give a wrong result, or keep a tensor only in memory, without a word.
#pragma once

#include "absl/status/status.h"
#include "common/reply.h"
#include "common/request.h"

namespace warpfold::internal {

// In the order that servers gained them: one that has a feature has all those above it.
enum class Feature {
  kBasic,
  // Every server has them. Asking for them anyway has a call connect before it works out its
  // LastUse, which the wait for a restarted server would make too recent.
  kRunningStates,
  kWeights,       // Also if_empty.
  kThen,          // Also fast and take.
  kLastingState,  // persist, and the id of a running state.
};

// The newest feature that each one uses.
Feature FeatureUsedBy(const Destination& destination);
Feature FeatureUsedBy(const ReduceRequest& request);
Feature FeatureUsedBy(const ExplainSpec& spec);

Feature NewestFeatureOf(const ServerInfo& server);

// The error for a server that lacks `feature`.
absl::Status TooOldFor(Feature feature);

}  // namespace warpfold::internal
