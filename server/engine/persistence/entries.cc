#include "server/engine/persistence/entries.h"

#include <chrono>
#include <memory>
#include <utility>

#include "common/status.h"
#include "proto/request_codec.h"

namespace warpfold {
namespace {

using Clock = ResidentTensor::Clock;

// The store's clock starts again with the machine, so the disk has the wall clock's time.
std::chrono::nanoseconds WallClockLead() {
  return std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
}

}  // namespace

absl::StatusOr<disk::Entry> EntryOf(const Store& store, const ResidentTensor& tensor) {
  disk::Entry entry = {.key = {store.name(), tensor.name},
                       .device = tensor.data.device()->name(),
                       .type = {tensor.data.dtype, {tensor.data.layout.shape}},
                       .capacity_rows = tensor.capacity_rows,
                       .capacity_bytes = tensor.data.memory.bytes,
                       .version = tensor.version,
                       .id = tensor.id,
                       .files = *tensor.files};
  if (tensor.expiry != Clock::time_point::max()) {
    entry.expiry = (tensor.expiry.time_since_epoch() + WallClockLead()).count();
  }
  if (tensor.running_spec) {
    v1::RunningSpec message;
    WF_RETURN_IF_ERROR(codec::Encode(*tensor.running_spec, message));
    entry.running_spec = message.SerializeAsString();
  }
  return entry;
}

absl::StatusOr<ResidentTensor> TensorOf(const disk::Entry& entry) {
  ResidentTensor tensor = {.name = entry.key.name,
                           .data = {entry.type},
                           .version = entry.version,
                           .id = entry.id,
                           .capacity_rows = entry.capacity_rows,
                           .persistent = true,
                           .files = std::make_shared<const disk::TensorFiles>(entry.files)};
  if (entry.expiry) {
    tensor.expiry = Clock::time_point(std::chrono::nanoseconds(*entry.expiry) - WallClockLead());
  }
  if (entry.running_spec) {
    v1::RunningSpec message;
    if (!message.ParseFromString(*entry.running_spec)) return Invalid("its spec cannot be parsed");
    WF_ASSIGN_OR_RETURN(RunningSpec spec, Within("its spec", codec::Decode(message)));
    tensor.running_spec = std::make_shared<const RunningSpec>(std::move(spec));
  }
  return tensor;
}

}  // namespace warpfold
