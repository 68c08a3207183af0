#include "server/rpc/service/mapping_call.h"

#include <utility>

#include "common/status.h"
#include "server/rpc/service/wire.h"

namespace warpfold {

void MappingCall::Start() {
  if (const absl::Status admitted = Admit(0); !admitted.ok()) return End(admitted);
  SetIdle(true);
  StartRead(&incoming_);
}

void MappingCall::OnReadDone(bool ok) {
  if (std::exchange(has_request_, true)) {
    incoming_.Clear();
    return Release(ok ? Invalid("this call takes only one message") : absl::OkStatus());
  }
  if (!ok) return End(Invalid("the stream ended before its first message"));
  SetIdle(false);
  RunOnThread(std::bind_front(&MappingCall::Map, this), std::bind_front(&MappingCall::Keep, this));
}

absl::Status MappingCall::Map(const Caller& caller) {
  v1::MapGpuMemoryRequest request;
  WF_RETURN_IF_ERROR(wire::Parse(incoming_, request, &caller.memory));
  incoming_.Clear();
  v1::MapGpuMemoryResponse response;
  WF_ASSIGN_OR_RETURN(new_region_,
                      handlers_.MapGpuMemory(request, response, caller, [this] { OnUnmapped(); }));
  return wire::Serialize(response, reply_);
}

// The call cannot end, and so be deleted, while this holds the region.
void MappingCall::Keep(const absl::Status& mapped) {
  const std::shared_ptr<const GpuRegion> region = std::move(new_region_);
  if (region == nullptr) return End(mapped);
  if (!mapped.ok()) return Release(mapped);
  Stand();
  StartWrite(&reply_);
  StartRead(&incoming_);
  const std::lock_guard lock(mutex_);
  if (!outcome_) region_ = region;
}

void MappingCall::Release(const absl::Status& outcome) {
  std::shared_ptr<const GpuRegion> region;  // Destroyed after the lock, for the same reason.
  const std::lock_guard lock(mutex_);
  if (!outcome_) outcome_ = outcome;
  region = std::move(region_);
}

void MappingCall::OnUnmapped() {
  std::unique_lock lock(mutex_);
  const absl::Status outcome = outcome_.value_or(absl::OkStatus());
  lock.unlock();
  End(outcome);
}

}  // namespace warpfold
