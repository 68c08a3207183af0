// The engine's one entry point: everything that the service can ask of it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/reply.h"
#include "common/request.h"
#include "server/engine/namespace.h"
#include "server/engine/options.h"
#include "server/engine/streaming/chunk_source.h"

namespace warpfold {

class Device;
class Metrics;
struct GpuRegion;
struct PlannedRequest;

// A reply whose results are still on their device: the tensors in it have no bytes.
struct StreamedReply {
  Reply reply;
  std::vector<TensorReader> results;  // One for each result. Empty where it was not returned.
};

// Safe to share between threads. Each call does its work on the caller's thread. Those that take a
// stop token may wait for a compiler, a device, the caller or another call's write; after a stop
// they end with CANCELLED, unless they are about to finish. The others are quick. Once a device has
// failed, all that need any device end with UNAVAILABLE. A call sees only the tensors and regions
// of its namespace, `space`.
class Engine {
 public:
  // `devices` must not be empty. `metrics` must outlive the engine.
  Engine(std::vector<std::unique_ptr<Device>> devices, Metrics& metrics,
         EngineOptions options = {});

  // No call may be running.
  ~Engine();

  // Opens `state_dir`, if there is one, and loads its tensors. It comes before any other call.
  absl::Status LoadPersistent(std::stop_token stop = {});

  // Replaces all quotas on resident bytes. A namespace that is left out has none. One that is over
  // its new quota keeps its tensors, and can add no more.
  void SetQuotas(const std::map<std::string, int64_t>& bytes_by_namespace);

  // Refuses, before any work, to return more than `max_result_bytes`.
  absl::StatusOr<Reply> Reduce(const ReduceRequest& request, std::stop_token stop = {},
                               const ReserveReply& reserve_reply = {}, const Namespace& space = {});
  absl::StatusOr<Reply> Reduce(const std::vector<TensorView>& inputs, const ReduceSpec& spec);

  // The fast path: Reduce, if that takes microseconds and needs no wait. Otherwise it gives
  // nothing, and if it got as far as a plan, leaves that in `planned` for the Reduce below.
  std::optional<absl::StatusOr<Reply>> ReduceIfBrief(
      const ReduceRequest& request, std::shared_ptr<PlannedRequest>* planned = nullptr,
      const Namespace& space = {});
  absl::StatusOr<Reply> Reduce(PlannedRequest& planned, std::stop_token stop,
                               const ReserveReply& reserve_reply);

  absl::StatusOr<StreamedReply> ReduceStream(const ReduceRequest& request, ChunkSource& source,
                                             std::stop_token stop = {},
                                             const Namespace& space = {});

  // A step that is an error, such as one that could not be decoded, ends with that error. The
  // steps' returned results share one `max_result_bytes`, and their work one `max_compute_seconds`.
  absl::StatusOr<std::vector<absl::StatusOr<Reply>>> Batch(
      std::span<const absl::StatusOr<ReduceRequest>> steps, std::stop_token stop = {},
      const ReserveReply& reserve_reply = {}, const Namespace& space = {});

  absl::StatusOr<Explanation> Explain(const ExplainSpec& spec, std::stop_token stop = {});

  absl::StatusOr<TensorInfo> Put(const Operand& tensor, const Destination& destination,
                                 ChunkSource& source, std::stop_token stop = {},
                                 const Namespace& space = {});
  absl::StatusOr<Download> Get(const ResidentView& tensor, std::stop_token stop = {},
                               const Namespace& space = {});
  absl::Status Drop(const ResidentView& tensor, std::optional<uint64_t> if_version = {},
                    std::stop_token stop = {}, const Namespace& space = {});
  absl::StatusOr<TensorInfo> Reshape(const ResidentView& tensor, const Shape& shape,
                                     std::optional<uint64_t> if_version = {},
                                     std::stop_token stop = {}, const Namespace& space = {});
  absl::StatusOr<TensorInfo> Stat(const std::string& name, const Namespace& space = {}) const;

  // The first `most` names, in order, that start with `prefix` and sort after `after`.
  std::vector<TensorInfo> List(const std::string& prefix, const std::string& after, size_t most,
                               const Namespace& space = {}) const;

  // Gives the region's size. An `owned` region goes once no process holds a lock on its object.
  absl::StatusOr<int64_t> RegisterRegion(const std::string& name, bool owned = false,
                                         const Namespace& space = {});
  absl::Status UnregisterRegion(const std::string& name, const Namespace& space = {});
  std::vector<RegionInfo> ListRegions(const Namespace& space = {}) const;

  // Keeps a share of the regions for each of that many namespaces.
  void DivideRegionsAmong(int64_t namespaces);

  // What the names of the namespace's regions must start with. Empty if shared memory is off.
  std::string SharedMemoryPrefix(const Namespace& space) const;

  // Makes a region of GPU memory that another process has exported. Slow. Once the result has been
  // destroyed and the last reader has finished, the memory is unmapped and `on_unmapped` is called.
  absl::StatusOr<std::shared_ptr<const GpuRegion>> MapGpuMemory(const std::string& device_uuid,
                                                                const std::string& handle,
                                                                std::function<void()> on_unmapped,
                                                                const Namespace& space = {});

  NamespaceInfo DescribeNamespace(const Namespace& space) const;

  // With the resident bytes that the namespace holds on each at this moment.
  std::vector<DeviceInfo> Devices(const Namespace& space = {}) const;
  static std::vector<OperationInfo> Operations();
  const EngineOptions& options() const;

 private:
  struct Components;
  const std::unique_ptr<Components> components_;
};

}  // namespace warpfold
