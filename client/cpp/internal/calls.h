// One attempt at each call, on one server.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/internal/task.h"
#include "client/cpp/internal/transport.h"
#include "client/cpp/options.h"

namespace warpfold::internal {

// These two choose between one message and chunks. There is a source for each Streamed operand.
TaskOr<Reply> Reduce(Call& call, Server& server, const ReduceRequest& request,
                     std::span<const Source> sources);
TaskOr<TensorInfo> Put(Call& call, Server& server, const Operand& tensor,
                       const Destination& destination, const Source* source);

TaskOr<Tensor> Get(Call& call, Server& server, const ResidentView& tensor);
Task<absl::Status> GetInto(Call& call, Server& server, const ResidentView& tensor,
                           const Sink& sink);

TaskOr<TensorInfo> Stat(Call& call, Server& server, const std::string& name);
TaskOr<std::vector<TensorInfo>> List(Call& call, Server& server, const std::string& prefix);
Task<absl::Status> Drop(Call& call, Server& server, const ResidentView& tensor,
                        std::optional<uint64_t> if_version);
TaskOr<TensorInfo> Reshape(Call& call, Server& server, const ResidentView& tensor,
                           const Shape& shape, std::optional<uint64_t> if_version);

TaskOr<int64_t> RegisterRegion(Call& call, Server& server, const std::string& name, bool owned);
Task<absl::Status> UnregisterRegion(Call& call, Server& server, const std::string& name);
TaskOr<std::vector<RegionInfo>> ListRegions(Call& call, Server& server);

TaskOr<Explanation> Explain(Call& call, Server& server, const ExplainSpec& spec);
TaskOr<ServerInfo> Info(Call& call, Server& server);

// `service` is a name in gRPC's health protocol; "" is the whole server.
Task<absl::Status> Health(Call& call, Server& server, const char* service);

// FAILED_PRECONDITION if the server lacks the feature. It is asked unless it is known to have it.
Task<absl::Status> Require(Call& call, Server& server, Feature feature);

// Asks the server, and records the answer in it.
TaskOr<int64_t> MessageLimit(Call& call, Server& server);

}  // namespace warpfold::internal
