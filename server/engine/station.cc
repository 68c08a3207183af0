#include "server/engine/station.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold {
namespace {

// The smallest piece that a GPU hands out. Without it, empty tensors would cost nothing.
constexpr int64_t kLeastResidentCharge = 512;

// The most host memory that it takes to keep track of a tensor: one with the longest name and
// shape, and a time to live.
constexpr int64_t kRecordBytes = 2048;

int64_t GivenOr(int64_t given, int64_t usual) { return given > 0 ? given : usual; }

}  // namespace

std::shared_ptr<Block> Pin(std::shared_ptr<Block> block) {
  if (block == nullptr) return block;
  Block* const pinned = block.get();
  ++pinned->pins;
  return {pinned, [owner = std::move(block)](Block*) { --owner->pins; }};
}

Station::Station(std::unique_ptr<Device> device, Host& host, const EngineOptions& options,
                 Metrics& metrics)
    : device_(std::move(device)),
      host_(host),
      share_(GivenOr(options.device_memory, device_->reads_host_memory()
                                                ? host.DeviceShare(device_->usable_bytes())
                                                : device_->usable_bytes())),
      resident_(GivenOr(options.resident_bytes, share_ / 4 * 3),
                {name(), "resident tensors", "--resident-bytes"}),
      working_(GivenOr(options.working_bytes, share_ / 4),
               {name(), "states, results and copies", "--working-bytes"}),
      queue_(name(), device_->usage().streams, options.max_compute_seconds) {
  watch_ = metrics.WatchDevice(Describe(), [this] {
    DeviceUsage usage = device_->usage();
    usage.resident_bytes = resident_.used();
    usage.working_bytes = working_.used();
    usage.waiting = queue_.waiting();
    return usage;
  });
}

DeviceInfo Station::Describe() const {
  DeviceInfo info = device_->info();
  info.resident_limit_bytes = resident_.limit();
  info.resident_bytes = resident_.used();
  info.working_limit_bytes = working_.limit();
  return info;
}

absl::StatusOr<std::shared_ptr<Block>> Station::Allocate(Pool pool, int64_t bytes) {
  const bool resident = pool == Pool::kResident;
  Charge contents(resident ? resident_ : working_);
  Charge record(host_.records());
  WF_RETURN_IF_ERROR(contents.Resize(resident ? std::max(bytes, kLeastResidentCharge) : bytes));
  WF_RETURN_IF_ERROR(record.Resize(resident ? kRecordBytes : 0));
  WF_ASSIGN_OR_RETURN(std::unique_ptr<Buffer> buffer, device_->Allocate(bytes));
  return std::make_shared<Block>(*this, pool, bytes, std::move(contents), std::move(record),
                                 std::move(buffer));
}

absl::StatusOr<Station*> FindStation(Stations& stations, const std::string& name) {
  const auto found = std::ranges::find(stations, name, &Station::name);
  if (found != stations.end()) return &*found;
  const auto append_name = [](std::string* out, const Station& s) { *out += s.name(); };
  return Invalid("device is ", Quoted(name), "; this server has ",
                 absl::StrJoin(stations, ", ", append_name));
}

}  // namespace warpfold
