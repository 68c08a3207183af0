#include "server/rpc/auth/access.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace warpfold {
namespace {

absl::Status Denied(absl::string_view what) {
  return absl::PermissionDeniedError(
      absl::StrCat("the token is read-only, and ", what, " needs a full one"));
}

}  // namespace

absl::Status Permit(Access access, Method method) {
  switch (method) {
    case Method::kReduce:
    case Method::kReduceStream:
    case Method::kBatch:
    case Method::kExplain:
    case Method::kGetInfo:
    case Method::kGet:
    case Method::kStat:
    case Method::kList:
    case Method::kListRegions:
      return absl::OkStatus();
    default:
      return access == Access::kFull ? absl::OkStatus() : Denied(Name(method));
  }
}

absl::Status Permit(Access access, const ReduceRequest& request) {
  if (access == Access::kFull || !Writes(request)) return absl::OkStatus();
  return Denied("a resident destination or a change to a running state");
}

// The bindings name every field, so that a new one does not compile until it is judged here.
bool Writes(const ReduceRequest& request) {
  const auto& [inputs, spec, destinations, partial, states, shard, running, segments, groups,
               num_groups, then, take] = request;
  const auto harmless = [](const Destination& destination) {
    return destination.kind == Destination::kReturn || destination.kind == Destination::kDiscard;
  };
  if (!std::ranges::all_of(destinations, harmless)) return true;
  if (!running) return false;
  const auto& [name, reset, ttl_seconds, if_version, persist, id, last_use] = *running;
  return !inputs.empty() || !states.empty() || reset || persist || ttl_seconds.has_value();
}

}  // namespace warpfold
