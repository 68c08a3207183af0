// A device, with the budgets for its memory and the queue for its streams.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <string>

#include "server/device/device.h"
#include "server/engine/budget.h"
#include "server/engine/host.h"
#include "server/engine/options.h"
#include "server/engine/stream_queue.h"

namespace warpfold {

class Station;

// Resident tensors have a budget of their own, so that filling it leaves room to reduce them.
enum class Pool { kResident, kWorking };

// A buffer that counts against a budget for as long as it lives.
struct Block {
  Station& station;
  Pool pool;
  int64_t bytes = 0;
  Charge contents;
  Charge record;
  std::unique_ptr<Buffer> buffer;
  std::atomic<int> pins = 0;
};

// Marks a block as read by someone whom writers must not wait for, such as a slow download, until
// the last copy of the result is gone. They write to a copy instead.
std::shared_ptr<Block> Pin(std::shared_ptr<Block> block);

// Safe to share between threads. It must outlive its blocks.
class Station {
 public:
  Station(std::unique_ptr<Device> device, Host& host, const EngineOptions& options,
          Metrics& metrics);

  Device& device() const { return *device_; }
  const std::string& name() const { return device_->info().name; }
  DeviceInfo Describe() const;

  // Never waits for room: a full budget is RESOURCE_EXHAUSTED.
  absl::StatusOr<std::shared_ptr<Block>> Allocate(Pool pool, int64_t bytes);
  int64_t Room(Pool pool) const { return (pool == Pool::kResident ? resident_ : working_).room(); }

  Host& host() const { return host_; }
  Budget& working() { return working_; }

  // Every use of a stream holds a turn, so that nothing waits where a stop cannot reach it.
  StreamQueue& queue() { return queue_; }

  std::atomic<int64_t> requests = 0;  // Placed here and not yet answered.

 private:
  const std::unique_ptr<Device> device_;
  Host& host_;
  const int64_t share_;
  Budget resident_;
  Budget working_;
  StreamQueue queue_;
  std::shared_ptr<void> watch_;
};

using Stations = std::list<Station>;

absl::StatusOr<Station*> FindStation(Stations& stations, const std::string& name);

}  // namespace warpfold
