#include "server/rpc/service/handlers.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "common/status.h"
#include "proto/checks.h"
#include "proto/message_size.h"
#include "proto/reply_codec.h"
#include "proto/request_codec.h"
#include "server/engine/regions/gpu_regions.h"
#include "server/rpc/net/address.h"

namespace warpfold {
namespace {

using codec::Form;

// What generated stubs accept unless they are told otherwise.
constexpr int64_t kStubMessageBytes = int64_t{4} << 20;

// Upper bounds on the wire: a TensorInfo, and a listed number.
constexpr int64_t kTensorInfoBytes = 1024;
constexpr int64_t kListedNumberBytes = 10;

// In memory, all of a step or a result but its elements: in the engine, as a message, and
// serialised.
constexpr int64_t kResultBytes = 768;

template <typename Message>
absl::StatusOr<ResidentView> TensorOf(const Message& message) {
  if (!message.has_tensor()) return Invalid("tensor: not given; it needs a name");
  return Within("tensor", codec::Decode(message.tensor()));
}

template <typename Message>
std::optional<uint64_t> IfVersion(const Message& message) {
  return message.has_if_version() ? std::optional(message.if_version()) : std::nullopt;
}

// The most that the returned elements can take in `form`. The engine has bounded them as bytes.
int64_t MostBytes(const Reply& reply, Form form) {
  int64_t total = 0;
  for (const Result& result : reply.results) {
    const int64_t bytes = std::ssize(result.tensor.bytes);
    const int64_t numbers = bytes / SizeOf(PartOf(result.tensor.dtype));
    total += form == Form::kList ? numbers * kListedNumberBytes : bytes;
  }
  return total;
}

// Results take memory twice: in the engine's reply, and once that is serialised.
ReserveReply ReserveFrom(const Caller& caller) {
  return [&caller](int64_t bytes) { return caller.memory.Grow(2 * bytes); };
}

// So do lists of numbers: in the message, and once that is serialised.
absl::Status ReserveLists(const Caller& caller, const Reply& reply, Form form) {
  return form == Form::kList ? caller.memory.Grow(2 * MostBytes(reply, form)) : absl::OkStatus();
}

}  // namespace

Handlers::Handlers(Engine& engine, const RpcOptions& options)
    : engine_(engine),
      version_(options.version),
      max_message_bytes_(options.max_message_bytes),
      chunk_bytes_(std::clamp<int64_t>(max_message_bytes_ - kChunkFramingBytes, 1, kChunkBytes)),
      upload_bytes_(options.window_bytes() + kChunksHeld * chunk_bytes_) {}

absl::Status Handlers::Reduce(const v1::ReduceRequest& request, v1::ReduceResponse& response,
                              const Caller& caller) const {
  WF_ASSIGN_OR_RETURN(codec::ReduceCall call, codec::Decode(request));
  WF_RETURN_IF_ERROR(Permit(caller.access, call.request));
  Progress progress = {std::move(call)};
  return FinishReduce(progress, response, caller);
}

// A failure tells the caller that nothing changed. So a call that has written never fails for the
// size of its reply: it sends bytes in place of lists if need be, and may pass the limit slightly.
absl::Status Handlers::FinishReduce(Progress& progress, v1::ReduceResponse& response,
                                    const Caller& caller) const {
  const codec::ReduceCall& call = progress.call;
  const ReserveReply reserve = ReserveFrom(caller);
  const std::shared_ptr<PlannedRequest> planned = std::move(progress.planned);
  WF_ASSIGN_OR_RETURN(Reply reply,
                      planned ? engine_.Reduce(*planned, caller.stop, reserve)
                              : engine_.Reduce(call.request, caller.stop, reserve, caller.space));
  const absl::Status room = ReserveLists(caller, reply, call.result_form);
  if (Writes(call.request)) {
    const bool fits = room.ok() && MostBytes(reply, call.result_form) <= max_message_bytes_;
    codec::Encode(std::move(reply), fits ? call.result_form : Form::kBytes, response);
    return absl::OkStatus();
  }
  WF_RETURN_IF_ERROR(room);
  codec::Encode(std::move(reply), call.result_form, response);
  return codec::CheckMessageSize("reply", response.ByteSizeLong(), max_message_bytes_);
}

std::optional<absl::Status> Handlers::ReduceIfBrief(const v1::ReduceRequest& request,
                                                    v1::ReduceResponse& response,
                                                    const Grant& grant, Progress& progress) const {
  WF_ASSIGN_OR_RETURN(progress.call, codec::Decode(request));
  const codec::ReduceCall& call = progress.call;
  WF_RETURN_IF_ERROR(Permit(grant.access, call.request));
  constexpr size_t kQuickSpecBytes = 512;  // Long expressions take milliseconds to check.
  if (request.spec().ByteSizeLong() > kQuickSpecBytes) return std::nullopt;
  std::optional<absl::StatusOr<Reply>> answer =
      engine_.ReduceIfBrief(call.request, &progress.planned, grant.space);
  if (!answer) return std::nullopt;
  WF_ASSIGN_OR_RETURN(Reply reply, *std::move(answer));
  codec::Encode(std::move(reply), call.result_form, response);
  return codec::CheckMessageSize("reply", response.ByteSizeLong(), max_message_bytes_);
}

// A batch is not failed for the size of its reply either, because its steps' statuses must arrive.
absl::Status Handlers::Batch(const v1::BatchRequest& request, v1::BatchResponse& response,
                             const Caller& caller) const {
  for (const v1::ReduceRequest& step : request.steps()) {
    WF_RETURN_IF_ERROR(caller.memory.Grow(kResultBytes * (1 + step.spec().reductions_size())));
  }
  WF_ASSIGN_OR_RETURN(codec::BatchCall call, codec::Decode(request));
  for (absl::StatusOr<ReduceRequest>& step : call.steps) {
    if (!step.ok()) continue;
    if (absl::Status denial = Permit(caller.access, *step); !denial.ok()) step = std::move(denial);
  }
  WF_ASSIGN_OR_RETURN(auto steps,
                      engine_.Batch(call.steps, caller.stop, ReserveFrom(caller), caller.space));
  int64_t bytes = 0;
  bool fits = true;
  for (size_t k = 0; k < steps.size() && fits; ++k) {
    if (!steps[k].ok()) continue;
    bytes += MostBytes(*steps[k], call.result_forms[k]);
    fits =
        bytes <= max_message_bytes_ && ReserveLists(caller, *steps[k], call.result_forms[k]).ok();
  }
  if (!fits) std::ranges::fill(call.result_forms, Form::kBytes);
  codec::Encode(std::move(steps), call.result_forms, response);
  return absl::OkStatus();
}

absl::Status Handlers::Explain(const v1::ExplainRequest& request, v1::ExplainResponse& response,
                               const Caller& caller) const {
  WF_ASSIGN_OR_RETURN(const ExplainSpec spec, codec::Decode(request));
  WF_ASSIGN_OR_RETURN(const Explanation explanation, engine_.Explain(spec, caller.stop));
  response = codec::Encode(explanation);
  return codec::CheckMessageSize("reply", response.ByteSizeLong(), max_message_bytes_);
}

absl::Status Handlers::Drop(const v1::DropRequest& request, v1::DropResponse& /*response*/,
                            const Caller& caller) const {
  WF_ASSIGN_OR_RETURN(const ResidentView tensor, TensorOf(request));
  return engine_.Drop(tensor, IfVersion(request), caller.stop, caller.space);
}

absl::Status Handlers::Reshape(const v1::ReshapeRequest& request, v1::ReshapeResponse& response,
                               const Caller& caller) const {
  WF_ASSIGN_OR_RETURN(const ResidentView tensor, TensorOf(request));
  WF_RETURN_IF_ERROR(codec::CheckCount("shape", request.shape_size(), kMaxRank));
  const Shape shape(request.shape().begin(), request.shape().end());
  WF_ASSIGN_OR_RETURN(const TensorInfo info, engine_.Reshape(tensor, shape, IfVersion(request),
                                                             caller.stop, caller.space));
  codec::Encode(info, *response.mutable_info());
  return absl::OkStatus();
}

absl::Status Handlers::RegisterRegion(const v1::RegisterRegionRequest& request,
                                      v1::RegisterRegionResponse& response,
                                      const Caller& caller) const {
  WF_ASSIGN_OR_RETURN(const int64_t bytes,
                      engine_.RegisterRegion(request.name(), request.owned(), caller.space));
  response.set_bytes(bytes);
  return absl::OkStatus();
}

absl::Status Handlers::UnregisterRegion(const v1::UnregisterRegionRequest& request,
                                        v1::UnregisterRegionResponse& /*response*/,
                                        const Caller& caller) const {
  return engine_.UnregisterRegion(request.name(), caller.space);
}

absl::StatusOr<std::shared_ptr<const GpuRegion>> Handlers::MapGpuMemory(
    const v1::MapGpuMemoryRequest& request, v1::MapGpuMemoryResponse& response,
    const Caller& caller, std::function<void()> on_unmapped) const {
  if (!IsLocalPeer(caller.peer)) {
    return absl::PermissionDeniedError(
        "only a caller that comes over a Unix socket or loopback may have GPU memory mapped");
  }
  WF_ASSIGN_OR_RETURN(std::shared_ptr<const GpuRegion> region,
                      engine_.MapGpuMemory(request.device_uuid(), request.handle(),
                                           std::move(on_unmapped), caller.space));
  response.set_region(region->name);
  response.set_bytes(region->bytes);
  response.set_device(region->device);
  return region;
}

absl::Status Handlers::ReduceStream(DuplexCall& call, const Caller& caller) const {
  CallerChunks<v1::ReduceStreamRequest, v1::ReduceStreamResponse> source(call, chunk_bytes_,
                                                                         caller.memory);
  WF_ASSIGN_OR_RETURN(const v1::ReduceStreamRequest header, source.ReadHeader());
  if (!header.has_request()) return Invalid("request: not given; the first message needs it");
  WF_ASSIGN_OR_RETURN(const codec::ReduceCall decoded, codec::Decode(header.request()));
  WF_RETURN_IF_ERROR(Permit(caller.access, decoded.request));
  WF_ASSIGN_OR_RETURN(StreamedReply streamed,
                      engine_.ReduceStream(decoded.request, source, caller.stop, caller.space));

  v1::ReduceStreamResponse response;
  codec::Encode(std::move(streamed.reply), Form::kStreamed, *response.mutable_response());
  WF_RETURN_IF_ERROR(call.Write(response));
  for (int k = 0; k < std::ssize(streamed.results); ++k) {
    WF_RETURN_IF_ERROR(
        WriteChunks<v1::ReduceStreamResponse>(call, k, streamed.results[k], chunk_bytes_));
  }
  return absl::OkStatus();
}

absl::Status Handlers::Put(DuplexCall& call, const Caller& caller) const {
  CallerChunks<v1::PutRequest, v1::PutResponse> source(call, chunk_bytes_, caller.memory);
  WF_ASSIGN_OR_RETURN(const v1::PutRequest header, source.ReadHeader());
  WF_ASSIGN_OR_RETURN(const codec::PutCall put, codec::Decode(header));
  WF_ASSIGN_OR_RETURN(const TensorInfo info,
                      engine_.Put(put.tensor, put.destination, source, caller.stop, caller.space));
  v1::PutResponse response;
  codec::Encode(info, *response.mutable_info());
  return call.Write(response);
}

absl::Status Handlers::Get(const v1::GetRequest& request, DownloadCall& call,
                           const Caller& caller) const {
  WF_ASSIGN_OR_RETURN(const ResidentView tensor, TensorOf(request));
  WF_ASSIGN_OR_RETURN(const Download download, engine_.Get(tensor, caller.stop, caller.space));
  WF_RETURN_IF_ERROR(
      caller.memory.Grow(kChunksHeld * std::min(download.elements.bytes, chunk_bytes_)));
  v1::GetResponse response;
  codec::Encode(download.info, *response.mutable_info());
  codec::Encode(Tensor{download.info.dtype, {download.shape}}, Form::kStreamed,
                *response.mutable_tensor());
  WF_RETURN_IF_ERROR(call.Write(response));
  return WriteChunks<v1::GetResponse>(call, 0, download.elements, chunk_bytes_);
}

// This reply is not held to the limit on a message, since it is how a client learns that limit.
absl::Status Handlers::GetInfo(const v1::GetInfoRequest& /*request*/, v1::GetInfoResponse& response,
                               const Caller& caller) const {
  const EngineOptions& options = engine_.options();
  response =
      codec::Encode(ServerInfo{.version = version_,
                               .devices = engine_.Devices(caller.space),
                               .operations = Engine::Operations(),
                               .max_message_bytes = max_message_bytes_,
                               .shared_memory_prefix = engine_.SharedMemoryPrefix(caller.space),
                               .persistence = !options.state_dir.empty(),
                               .cuda_ipc = options.allow_cuda_ipc && IsLocalPeer(caller.peer) &&
                                           Permit(caller.access, Method::kMapGpuMemory).ok(),
                               .caller_namespace = engine_.DescribeNamespace(caller.space)});
  return absl::OkStatus();
}

absl::Status Handlers::Stat(const v1::StatRequest& request, v1::StatResponse& response,
                            const Caller& caller) const {
  WF_ASSIGN_OR_RETURN(const TensorInfo info, engine_.Stat(request.name(), caller.space));
  codec::Encode(info, *response.mutable_info());
  return absl::OkStatus();
}

absl::Status Handlers::ListRegions(const v1::ListRegionsRequest& /*request*/,
                                   v1::ListRegionsResponse& response, const Caller& caller) const {
  for (const RegionInfo& region : engine_.ListRegions(caller.space)) {
    codec::Encode(region, *response.add_regions());
  }
  return absl::OkStatus();
}

absl::Status Handlers::List(const v1::ListRequest& request, v1::ListResponse& response,
                            const Caller& caller) const {
  const size_t page =
      std::clamp(max_message_bytes_, kTensorInfoBytes, kStubMessageBytes) / kTensorInfoBytes;
  std::vector<TensorInfo> tensors =
      engine_.List(request.prefix(), request.after(), page + 1, caller.space);
  response.set_more(tensors.size() > page);
  if (response.more()) tensors.pop_back();
  for (const TensorInfo& info : tensors) codec::Encode(info, *response.add_tensors());
  return absl::OkStatus();
}

}  // namespace warpfold
