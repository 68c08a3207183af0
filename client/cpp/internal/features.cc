#include "client/cpp/internal/features.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace warpfold::internal {
namespace {

Feature FeatureUsedBy(const ReduceSpec& spec) {
  Feature newest = Feature::kBasic;
  for (const Reduction& reduction : spec.reductions) {
    if (reduction.fast) return Feature::kThen;
    if (!reduction.weights.empty() || reduction.if_empty) newest = Feature::kWeights;
  }
  return newest;
}

bool HasOption(const ServerInfo& server, std::string_view option) {
  return std::ranges::any_of(server.operations, [option](const OperationInfo& operation) {
    return std::ranges::count(operation.options, option) > 0;
  });
}

}  // namespace

Feature FeatureUsedBy(const Destination& destination) {
  return destination.persist ? Feature::kLastingState : Feature::kBasic;
}

Feature FeatureUsedBy(const ReduceRequest& request) {
  if (request.running && (request.running->persist || request.running->id != 0)) {
    return Feature::kLastingState;
  }
  Feature newest = request.then || request.take ? Feature::kThen : FeatureUsedBy(request.spec);
  if (request.running) newest = std::max(newest, Feature::kRunningStates);
  for (const Destination& destination : request.destinations) {
    newest = std::max(newest, FeatureUsedBy(destination));
  }
  return newest;
}

Feature FeatureUsedBy(const ExplainSpec& spec) {
  return spec.then ? Feature::kThen : FeatureUsedBy(spec.reduce);
}

// Each is known by something that came with it.
Feature NewestFeatureOf(const ServerInfo& server) {
  if (!server.caller_namespace.name.empty()) return Feature::kLastingState;
  if (HasOption(server, "fast")) return Feature::kThen;
  return HasOption(server, "weights") ? Feature::kWeights : Feature::kRunningStates;
}

absl::Status TooOldFor(Feature feature) {
  constexpr std::array kUses = {"this client", "running states", "weights and if_empty",
                                "then, search, take and fast",
                                "persist, and for handles of running states"};
  return absl::FailedPreconditionError(
      absl::StrCat("this server is too old for ", kUses.at(static_cast<size_t>(feature))));
}

}  // namespace warpfold::internal
