// What each method does: decode, hand to the engine, encode.
#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>

#include "server/engine/engine.h"
#include "server/rpc/chunks.h"
#include "server/rpc/rpc_server.h"
#include "server/rpc/stream.h"
#include "warpfold/v1/service.pb.h"

namespace warpfold {

// Those that take a stop token may wait. Safe to share between threads.
class Handlers {
 public:
  // `engine` must outlive this.
  Handlers(Engine& engine, const RpcOptions& options);

  absl::Status Reduce(const v1::ReduceRequest&, v1::ReduceResponse&, std::stop_token) const;
  absl::Status Batch(const v1::BatchRequest&, v1::BatchResponse&, std::stop_token) const;
  absl::Status Explain(const v1::ExplainRequest&, v1::ExplainResponse&, std::stop_token) const;
  absl::Status Drop(const v1::DropRequest&, v1::DropResponse&, std::stop_token) const;
  absl::Status Reshape(const v1::ReshapeRequest&, v1::ReshapeResponse&, std::stop_token) const;
  absl::Status RegisterRegion(const v1::RegisterRegionRequest&, v1::RegisterRegionResponse&,
                              std::stop_token) const;
  absl::Status UnregisterRegion(const v1::UnregisterRegionRequest&, v1::UnregisterRegionResponse&,
                                std::stop_token) const;

  absl::Status ReduceStream(DuplexCall& call, std::stop_token) const;
  absl::Status Put(DuplexCall& call, std::stop_token) const;
  absl::Status Get(const v1::GetRequest&, DownloadCall& call, std::stop_token) const;

  // Reduce, for a request that takes less time than handing it to another thread would.
  std::optional<absl::Status> ReduceIfBrief(const v1::ReduceRequest&, v1::ReduceResponse&) const;

  absl::Status GetInfo(const v1::GetInfoRequest&, v1::GetInfoResponse&) const;
  absl::Status Stat(const v1::StatRequest&, v1::StatResponse&) const;
  absl::Status List(const v1::ListRequest&, v1::ListResponse&) const;

 private:
  Engine& engine_;
  const std::string version_;
  const int64_t max_message_bytes_;
  const Chunking chunking_;
};

}  // namespace warpfold
