// What each method does: decode, hand to the engine, encode.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "proto/request_codec.h"
#include "server/engine/engine.h"
#include "server/rpc/options.h"
#include "server/rpc/service/chunks.h"
#include "server/rpc/service/streaming_call.h"
#include "warpfold/v1/service.pb.h"

namespace warpfold {

// Safe to share between threads.
class Handlers {
 public:
  // `engine` must outlive this.
  Handlers(Engine& engine, const RpcOptions& options);

  // These may wait.
  absl::Status Reduce(const v1::ReduceRequest&, v1::ReduceResponse&, const Caller&) const;
  absl::Status Batch(const v1::BatchRequest&, v1::BatchResponse&, const Caller&) const;
  absl::Status Explain(const v1::ExplainRequest&, v1::ExplainResponse&, const Caller&) const;
  absl::Status Drop(const v1::DropRequest&, v1::DropResponse&, const Caller&) const;
  absl::Status Reshape(const v1::ReshapeRequest&, v1::ReshapeResponse&, const Caller&) const;
  absl::Status RegisterRegion(const v1::RegisterRegionRequest&, v1::RegisterRegionResponse&,
                              const Caller&) const;
  absl::Status UnregisterRegion(const v1::UnregisterRegionRequest&, v1::UnregisterRegionResponse&,
                                const Caller&) const;

  absl::Status ReduceStream(DuplexCall& call, const Caller&) const;
  absl::Status Put(DuplexCall& call, const Caller&) const;
  absl::Status Get(const v1::GetRequest&, DownloadCall& call, const Caller&) const;

  // The result and `on_unmapped` are as for Engine::MapGpuMemory.
  absl::StatusOr<std::shared_ptr<const GpuRegion>> MapGpuMemory(
      const v1::MapGpuMemoryRequest&, v1::MapGpuMemoryResponse&, const Caller&,
      std::function<void()> on_unmapped) const;

  // The fast path, which answers a request that takes less time than a change of threads would.
  // Otherwise it gives nothing, and FinishReduce goes on from the work that it left in `progress`.
  struct Progress {
    codec::ReduceCall call;
    std::shared_ptr<PlannedRequest> planned;  // May be null.
  };
  std::optional<absl::Status> ReduceIfBrief(const v1::ReduceRequest&, v1::ReduceResponse&,
                                            const Grant&, Progress& progress) const;
  absl::Status FinishReduce(Progress& progress, v1::ReduceResponse&, const Caller&) const;

  // These are quick.
  absl::Status GetInfo(const v1::GetInfoRequest&, v1::GetInfoResponse&, const Caller&) const;
  absl::Status Stat(const v1::StatRequest&, v1::StatResponse&, const Caller&) const;
  absl::Status ListRegions(const v1::ListRegionsRequest&, v1::ListRegionsResponse&,
                           const Caller&) const;
  absl::Status List(const v1::ListRequest&, v1::ListResponse&, const Caller&) const;

  // The message memory that Put and ReduceStream need before their first read.
  int64_t upload_bytes() const { return upload_bytes_; }

 private:
  Engine& engine_;
  const std::string version_;
  const int64_t max_message_bytes_;
  const int64_t chunk_bytes_;
  const int64_t upload_bytes_;
};

}  // namespace warpfold
