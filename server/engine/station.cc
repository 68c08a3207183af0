#include "server/engine/station.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold {
namespace {

// About what it takes to keep track of a tensor. Without it, empty ones would cost nothing.
constexpr int64_t kLeastResidentCharge = 512;

}  // namespace

std::shared_ptr<Block> Pin(std::shared_ptr<Block> block) {
  if (block == nullptr) return block;
  Block* const pinned = block.get();
  ++pinned->pins;
  return {pinned, [owner = std::move(block)](Block*) { --owner->pins; }};
}

Station::Station(std::unique_ptr<Device> device, const EngineOptions& options, Metrics& metrics)
    : device_(std::move(device)) {
  const auto given_or = [](int64_t given, int64_t usual) { return given > 0 ? given : usual; };
  const int64_t share = given_or(options.device_memory, device_->usable_bytes());
  resident_.limit = given_or(options.resident_bytes, share / 4 * 3);
  working_.limit = given_or(options.working_bytes, share / 4);
  watch_ = metrics.WatchDevice(Describe(), [this] {
    DeviceUsage usage = device_->usage();
    usage.resident_bytes = resident_.used;
    usage.working_bytes = working_.used;
    return usage;
  });
}

DeviceInfo Station::Describe() const {
  DeviceInfo info = device_->info();
  info.resident_limit_bytes = resident_.limit;
  info.resident_bytes = resident_.used;
  info.working_limit_bytes = working_.limit;
  return info;
}

int64_t Station::Room(Pool pool) const {
  const Budget& budget = pool == Pool::kResident ? resident_ : working_;
  return budget.limit - budget.used;
}

absl::StatusOr<std::shared_ptr<Block>> Station::Allocate(Pool pool, int64_t bytes) {
  const bool resident = pool == Pool::kResident;
  Budget& budget = resident ? resident_ : working_;
  const int64_t charge = resident ? std::max(bytes, kLeastResidentCharge) : bytes;
  int64_t used = budget.used;
  do {
    if (charge > budget.limit - used) {
      return absl::ResourceExhaustedError(absl::StrCat(
          charge, " more bytes are needed on ", name(), ", where ",
          resident ? "resident tensors" : "states, results and copies", " hold ", used, " of ",
          budget.limit, resident ? " (--resident-bytes)" : " (--working-bytes)"));
    }
  } while (!budget.used.compare_exchange_weak(used, used + charge));

  std::shared_ptr<Block> block(new Block{*this, pool, bytes}, [&budget, charge](Block* freed) {
    delete freed;
    budget.used -= charge;
  });
  WF_ASSIGN_OR_RETURN(block->buffer, device_->Allocate(bytes));
  return block;
}

absl::StatusOr<Station*> FindStation(Stations& stations, const std::string& name) {
  const auto found = std::ranges::find(stations, name, &Station::name);
  if (found != stations.end()) return &*found;
  const auto append_name = [](std::string* out, const Station& s) { *out += s.name(); };
  return Invalid("device is ", Quoted(name), "; this server has ",
                 absl::StrJoin(stations, ", ", append_name));
}

}  // namespace warpfold
