// Every Prometheus series that the server exports.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/reply.h"

namespace warpfold {

enum class Method {
  kReduce,
  kReduceStream,
  kBatch,
  kExplain,
  kGetInfo,
  kPut,
  kGet,
  kStat,
  kList,
  kDrop,
  kReshape,
  kRegisterRegion,
  kUnregisterRegion,
  kListRegions,
  kMapGpuMemory
};

// As the service names it.
const char* Name(Method method);

enum class CacheEvent { kHit, kMiss, kEviction };

// What a device has in use at one moment.
struct DeviceUsage {
  int64_t streams = 0;
  int64_t streams_in_use = 0;
  int64_t memory_bytes = 0;  // Held in buffers.
  int64_t resident_bytes = 0;
  int64_t working_bytes = 0;
  int64_t waiting = 0;  // For a stream.
};

// What the RPC server has in use at one moment, and its limits.
struct CallUsage {
  int64_t calls = 0;
  int64_t calls_limit = 0;
  int64_t message_bytes = 0;
  int64_t message_limit_bytes = 0;
};

// What one namespace has in use at one moment, and has used since it appeared in the token file.
struct NamespaceUsage {
  NamespaceInfo info;
  int64_t calls = 0;  // In flight.
  int64_t finished_calls = 0;
  int64_t refused_calls = 0;  // Those that ended as RESOURCE_EXHAUSTED.
  double call_seconds = 0;
};

// Label values come from enums, device names and the token file, never from a caller. Safe to share
// between threads.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  void RecordRequest(Method method, absl::StatusCode code, double seconds);
  void RecordReduction(const StageTimes& seconds, int64_t bytes);
  void RecordCache(CacheEvent event);
  void SetCachedKernels(int64_t count);
  void SetCompilesInFlight(int64_t count);
  void SetResidentTensors(int64_t count);
  void SetRegions(int64_t count);
  void SetGpuRegions(int64_t count);
  void SetPersistentTensors(int64_t count, int64_t file_bytes);
  void SetDamagedFiles(int64_t count);
  void RecordSave(bool ok, double seconds);  // Of one call's changes to persistent tensors.
  void SetCredentialsStale(bool stale);
  void SetGpuFallback(bool fell_back);
  void SetReady(bool ready);

  // Calls `usage` at each scrape, for as long as the returned handle lives.
  [[nodiscard]] std::shared_ptr<void> WatchDevice(const DeviceInfo& device,
                                                  std::function<DeviceUsage()> usage);

  // Likewise, so that a call pays nothing to be counted.
  [[nodiscard]] std::shared_ptr<void> WatchCalls(std::function<CallUsage()> usage);

  // Likewise. A namespace has series only while `usage` lists it.
  [[nodiscard]] std::shared_ptr<void> WatchNamespaces(
      std::function<std::vector<NamespaceUsage>()> usage);

  // Serves /metrics on "host:port" until destruction, and returns the port (0 picks a free one).
  absl::StatusOr<int> Serve(const std::string& address);

  // What a scrape would return now.
  std::string Text() const;

 private:
  class Series;
  std::shared_ptr<Series> series_;
  std::shared_ptr<void> exposer_;
};

}  // namespace warpfold
