#include "client/cpp/internal/calls.h"

#include <google/protobuf/wrappers.pb.h>

#include <algorithm>
#include <functional>
#include <utility>
#include <variant>

#include "client/cpp/internal/messages.h"
#include "client/cpp/internal/refusals.h"
#include "client/cpp/internal/sizes.h"
#include "client/cpp/internal/upload.h"
#include "common/reason.h"
#include "common/text.h"
#include "proto/checks.h"
#include "proto/message_size.h"
#include "proto/reply_codec.h"

namespace warpfold::internal {
namespace {

absl::Status Trim(Operand& operand) {
  if (auto* view = std::get_if<TensorView>(&operand)) {
    WF_ASSIGN_OR_RETURN(*view, codec::TrimToFootprint(*view));
  }
  return absl::OkStatus();
}

// Whether a view repeats its elements, as a broadcast does. It is then much smaller inline than in
// chunks, which carry every repeat.
bool Repeats(const TensorView& view) {
  const absl::StatusOr<int64_t> count = ElementCount(view.layout.shape);
  return count.ok() && *count * SizeOf(view.dtype) / 2 > InlineBytes(view);
}

// The largest message that is worth trying without asking the server.
int64_t InlineRoom(const Server& server) {
  const int64_t limit = server.message_limit;
  return limit == 0 ? kInlineBytes : std::min(limit, kInlineBytes);
}

// Whether `spec` uses a field that a server ignores if it is too old to give a mode.
bool UsesNewerFields(const ExplainSpec& spec) {
  return spec.segments || spec.groups || spec.num_groups != 0 || spec.partial || spec.states != 0 ||
         spec.running || spec.streamed;
}

// Follows `accepted` with the chunks and `end`.
template <typename Request>
Task<absl::Status> SendChunks(Stream& stream, Upload& upload, const v1::Accepted& accepted) {
  const std::span send_first(accepted.send_first().data(), accepted.send_first().size());
  WF_CO_RETURN_IF_ERROR(
      co_await upload.Send(stream, Request::kChunkFieldNumber, accepted.chunk_bytes(), send_first));
  Request end;
  end.set_end(true);
  co_return co_await stream.Write(end, Stream::kLast);
}

// DecodeResult has checked the tensor's shape, so this cannot fail.
int64_t DenseBytes(const Tensor& tensor) {
  return *ElementCount(tensor.layout.shape) * SizeOf(tensor.dtype);
}

// Hands `write` the chunks of the tensor at position `number`, which has `size` bytes.
template <typename Response>
Task<absl::Status> ReceiveChunks(Stream& stream, int number, int64_t size,
                                 const decltype(Sink::write)& write, Progress& progress) {
  Response message;
  while (size > 0) {
    WF_CO_RETURN_IF_ERROR(co_await stream.Read(message));
    const auto bytes = std::as_bytes(std::span(message.chunk().data()));
    if (message.chunk().tensor() != number || std::ssize(bytes) > size) {
      co_return Malformed("a chunk does not fit its tensor");
    }
    WF_CO_RETURN_IF_ERROR(write(bytes));
    size -= std::ssize(bytes);
    progress.bytes += std::ssize(bytes);
    stream.call().Report(progress);
  }
  co_return absl::OkStatus();
}

decltype(Sink::write) AppendingTo(std::string& buffer) {
  return [&buffer](std::span<const std::byte> bytes) {
    buffer.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return absl::OkStatus();
  };
}

TaskOr<Reply> ReduceInline(Call& call, Server& server, const ReduceRequest& request) {
  v1::ReduceRequest message;
  WF_CO_RETURN_IF_ERROR(EncodeTrimmed(request, message));
  AddLastUse(server, message);
  v1::ReduceResponse response;
  const absl::Status status = co_await Unary(call, server, WF_METHOD(Reduce), message, response);
  if (!status.ok()) {
    co_return co_await IdentifyOversizedRequest(call, server, message.ByteSizeLong(), status);
  }
  WF_CO_ASSIGN_OR_RETURN(Reply reply, Understood(codec::Decode(std::move(response))));
  WF_CO_RETURN_IF_ERROR(CheckResultCount(request, reply));
  co_return std::move(reply);
}

// Encodes the first message of a stream, and gives `upload` all that does not go in it. Views may
// take half of `limit`, which leaves the rest to the spec.
absl::Status PlanStream(const ReduceRequest& request, std::span<const Source> sources,
                        int64_t limit, Upload& upload, v1::ReduceRequest& message) {
  ReduceRequest plan = request;
  int64_t used = 0;
  WF_RETURN_IF_ERROR(TryEachOperand(plan, [&](Operand& operand, int number) -> absl::Status {
    WF_RETURN_IF_ERROR(Trim(operand));
    if (const auto* view = std::get_if<TensorView>(&operand)) {
      const int64_t room = Repeats(*view) ? limit / 2 : std::min(limit / 2, kInlineBytes);
      if (used + InlineBytes(*view) <= room) {
        used += InlineBytes(*view);
      } else {
        operand = upload.Add(number, *view);
      }
    } else if (const auto* type = std::get_if<Streamed>(&operand)) {
      if (sources.empty()) return Invalid("a Streamed operand needs a source; see ReduceFrom");
      WF_RETURN_IF_ERROR(upload.Add(number, *type, sources.front()));
      sources = sources.subspan(1);
    }
    return absl::OkStatus();
  }));
  if (!sources.empty()) return Invalid("there are more sources than Streamed operands");
  // A server counts only ids that are not streamed, and with states or a shard nobody may.
  const TensorView* ids = request.groups ? std::get_if<TensorView>(&*request.groups) : nullptr;
  if (ids != nullptr && std::holds_alternative<Streamed>(*plan.groups) && plan.num_groups == 0 &&
      !plan.partial && plan.states.empty() && !plan.running && !plan.shard) {
    plan.num_groups = CountGroups(*ids);
  }
  WF_RETURN_IF_ERROR(codec::Encode(plan, message));
  return codec::CheckMessageSize("request", message.ByteSizeLong(), limit);
}

TaskOr<Reply> ReceiveReply(Stream& stream, const ReduceRequest& request) {
  v1::ReduceStreamResponse header;
  WF_CO_RETURN_IF_ERROR(co_await stream.Read(header));
  WF_CO_ASSIGN_OR_RETURN(
      Reply reply,
      Understood(codec::Decode(std::move(*header.mutable_response()), codec::Form::kStreamed)));
  WF_CO_RETURN_IF_ERROR(CheckResultCount(request, reply));

  Progress progress = {.direction = Progress::kDownload, .total_bytes = 0};
  for (Result& result : reply.results) {
    if (!result.returned) continue;
    result.tensor.bytes.reserve(DenseBytes(result.tensor));
    *progress.total_bytes += DenseBytes(result.tensor);
  }
  for (int k = 0; k < std::ssize(reply.results); ++k) {
    if (!reply.results[k].returned) continue;
    Tensor& tensor = reply.results[k].tensor;
    const auto append = AppendingTo(tensor.bytes);
    WF_CO_RETURN_IF_ERROR(co_await ReceiveChunks<v1::ReduceStreamResponse>(
        stream, k, DenseBytes(tensor), append, progress));
  }
  WF_CO_RETURN_IF_ERROR(co_await stream.Finish());
  co_return std::move(reply);
}

TaskOr<Reply> ReduceInChunks(Call& call, Server& server, const ReduceRequest& request,
                             std::span<const Source> sources) {
  WF_CO_ASSIGN_OR_RETURN(const int64_t limit, co_await MessageLimit(call, server));
  Upload upload;
  v1::ReduceStreamRequest first;
  WF_CO_RETURN_IF_ERROR(PlanStream(request, sources, limit, upload, *first.mutable_request()));
  AddLastUse(server, *first.mutable_request());

  Stream stream(call, server);
  const Stream::More more = upload.empty() ? Stream::kLast : Stream::kMoreFollow;
  WF_CO_RETURN_IF_ERROR(co_await stream.Open(WF_METHOD(ReduceStream), first, more));
  if (!upload.empty()) {
    v1::ReduceStreamResponse answer;
    WF_CO_RETURN_IF_ERROR(co_await stream.Read(answer));
    WF_CO_RETURN_IF_ERROR(
        co_await SendChunks<v1::ReduceStreamRequest>(stream, upload, answer.accepted()));
  }
  co_return co_await ReceiveReply(stream, request);
}

// `upload` has the tensor's bytes if it is Streamed, and is otherwise empty.
TaskOr<TensorInfo> SendPut(Call& call, Server& server, const v1::PutRequest& first,
                           Upload& upload) {
  Stream stream(call, server);
  const Stream::More more = upload.empty() ? Stream::kLast : Stream::kMoreFollow;
  WF_CO_RETURN_IF_ERROR(co_await stream.Open(WF_METHOD(Put), first, more));
  v1::PutResponse answer;
  if (!upload.empty()) {
    WF_CO_RETURN_IF_ERROR(co_await stream.Read(answer));
    WF_CO_RETURN_IF_ERROR(co_await SendChunks<v1::PutRequest>(stream, upload, answer.accepted()));
  }
  WF_CO_RETURN_IF_ERROR(co_await stream.Read(answer));
  WF_CO_RETURN_IF_ERROR(co_await stream.Finish());
  co_return Understood(codec::Decode(answer.info()));
}

// Sends the tensor in the form that it has: inline, by reference, or in the chunks of `upload`.
TaskOr<TensorInfo> PutAsIs(Call& call, Server& server, const Operand& tensor,
                           const Destination& destination, Upload& upload) {
  v1::PutRequest first;
  WF_CO_RETURN_IF_ERROR(codec::Encode(tensor, destination, first));
  absl::StatusOr<TensorInfo> info = co_await SendPut(call, server, first, upload);
  if (info.ok()) {
    if (destination.kind == Destination::kStore) server.running_history.Forget(info->name);
    co_return std::move(info);
  }
  co_return co_await IdentifyOversizedRequest(call, server, first.ByteSizeLong(), info.status());
}

Task<absl::Status> Download(Call& call, Server& server, const ResidentView& tensor,
                            const Sink& sink) {
  v1::GetRequest request;
  WF_CO_RETURN_IF_ERROR(codec::Encode(tensor, *request.mutable_tensor()));
  Stream stream(call, server);
  WF_CO_RETURN_IF_ERROR(co_await stream.Open(WF_METHOD(Get), request, Stream::kLast));
  v1::GetResponse header;
  WF_CO_RETURN_IF_ERROR(co_await stream.Read(header));
  WF_CO_ASSIGN_OR_RETURN(const TensorInfo info, Understood(codec::Decode(header.info())));
  WF_CO_ASSIGN_OR_RETURN(const Tensor type, Understood(codec::DecodeResult(
                                                *header.mutable_tensor(), codec::Form::kStreamed)));
  WF_CO_RETURN_IF_ERROR(sink.begin(info, type.layout.shape));
  Progress progress = {.direction = Progress::kDownload, .total_bytes = DenseBytes(type)};
  WF_CO_RETURN_IF_ERROR(
      co_await ReceiveChunks<v1::GetResponse>(stream, 0, DenseBytes(type), sink.write, progress));
  co_return co_await stream.Finish();
}

}  // namespace

absl::Status EncodeTrimmed(const ReduceRequest& request, v1::ReduceRequest& message) {
  bool tight = true;
  WF_RETURN_IF_ERROR(TryEachOperand(request, [&](const Operand& operand, int) -> absl::Status {
    if (const auto* view = std::get_if<TensorView>(&operand)) {
      const size_t size = view->bytes.size();
      WF_ASSIGN_OR_RETURN(const Footprint span, CheckBounds(view->dtype, view->layout, size));
      tight &= std::cmp_equal((span.end - span.begin) * SizeOf(view->dtype), size);
    }
    return absl::OkStatus();
  }));
  // Usually no view has bytes to spare, and the request can be encoded without copying it.
  if (tight) return codec::Encode(request, message);
  ReduceRequest trimmed = request;
  WF_RETURN_IF_ERROR(TryEachOperand(trimmed, [](Operand& operand, int) { return Trim(operand); }));
  return codec::Encode(trimmed, message);
}

void AddLastUse(const Server& server, v1::ReduceRequest& message) {
  if (!message.has_running() || message.running().has_last_use()) return;
  const std::optional<LastUse> last = server.running_history.LastUseOf(message.running().name());
  if (!last) return;
  v1::LastUse& use = *message.mutable_running()->mutable_last_use();
  use.set_server(last->server);
  use.set_seconds_ago(last->seconds_ago);
}

absl::Status CheckResultCount(const ReduceRequest& request, const Reply& reply) {
  if (reply.results.size() == request.result_count()) return absl::OkStatus();
  return Malformed("it needs one result for each reduction");
}

TaskOr<Reply> Reduce(Call& call, Server& server, const ReduceRequest& request,
                     std::span<const Source> sources) {
  WF_CO_RETURN_IF_ERROR(co_await Require(call, server, FeatureUsedBy(request)));
  const RunningHistory::Time sent = RunningHistory::Now();
  absl::StatusOr<Reply> reply;
  const bool fits = sources.empty() && FitsOneMessage(request, InlineRoom(server));
  if (fits) reply = co_await ReduceInline(call, server, request);
  if (!fits || (!reply.ok() && ShouldStream(reply.status(), EffectOf(request)))) {
    reply = co_await ReduceInChunks(call, server, request, sources);
  }
  if (reply.ok()) server.running_history.Record(request, sent, *reply);
  co_return std::move(reply);
}

TaskOr<TensorInfo> Put(Call& call, Server& server, const Operand& tensor,
                       const Destination& destination, const Source* source) {
  WF_CO_RETURN_IF_ERROR(co_await Require(call, server, FeatureUsedBy(destination)));
  Operand sent = tensor;
  WF_CO_RETURN_IF_ERROR(Trim(sent));
  Upload upload;
  if (const auto* type = std::get_if<Streamed>(&sent)) {
    if (source == nullptr) co_return Invalid("a Streamed tensor needs a source; see PutFrom");
    WF_CO_RETURN_IF_ERROR(upload.Add(0, *type, *source));
  } else if (const auto* view = std::get_if<TensorView>(&sent)) {
    if (InlineBytes(*view) <= InlineRoom(server)) {
      absl::StatusOr<TensorInfo> info = co_await PutAsIs(call, server, sent, destination, upload);
      if (ReasonOf(info.status()) != Reason::kMessageTooLarge) co_return std::move(info);
    }
    sent = upload.Add(0, *view);
  }
  co_return co_await PutAsIs(call, server, sent, destination, upload);
}

TaskOr<Tensor> Get(Call& call, Server& server, const ResidentView& tensor) {
  Tensor result;
  Sink sink;
  sink.begin = [&result](const TensorInfo& info, const Shape& shape) {
    result = {info.dtype, {shape}};
    result.bytes.reserve(DenseBytes(result));
    return absl::OkStatus();
  };
  sink.write = AppendingTo(result.bytes);
  WF_CO_RETURN_IF_ERROR(co_await Download(call, server, tensor, sink));
  co_return std::move(result);
}

Task<absl::Status> GetInto(Call& call, Server& server, const ResidentView& tensor,
                           const Sink& sink) {
  if (!sink.write) co_return Invalid("the sink's write is an empty function");
  Sink committing;
  committing.begin = [&](const TensorInfo& info, const Shape& shape) {
    call.Commit();
    return sink.begin ? sink.begin(info, shape) : absl::OkStatus();
  };
  committing.write = std::cref(sink.write);
  co_return co_await Download(call, server, tensor, committing);
}

TaskOr<TensorInfo> Stat(Call& call, Server& server, const std::string& name) {
  WF_CO_RETURN_IF_ERROR(codec::CheckUtf8(name));
  v1::StatRequest request;
  request.set_name(name);
  v1::StatResponse response;
  WF_CO_RETURN_IF_ERROR(co_await Unary(call, server, WF_METHOD(Stat), request, response));
  co_return Understood(codec::Decode(response.info()));
}

TaskOr<std::vector<TensorInfo>> List(Call& call, Server& server, const std::string& prefix) {
  WF_CO_RETURN_IF_ERROR(codec::CheckUtf8(prefix));
  v1::ListRequest request;
  request.set_prefix(prefix);
  std::vector<TensorInfo> tensors;
  while (true) {
    v1::ListResponse page;
    WF_CO_RETURN_IF_ERROR(co_await Unary(call, server, WF_METHOD(List), request, page));
    for (const v1::TensorInfo& entry : page.tensors()) {
      WF_CO_ASSIGN_OR_RETURN(tensors.emplace_back(), Understood(codec::Decode(entry)));
    }
    if (!page.more()) co_return std::move(tensors);
    if (tensors.empty() || tensors.back().name <= request.after()) {
      co_return Malformed("a page of the list has nothing new");
    }
    request.set_after(tensors.back().name);
  }
}

Task<absl::Status> Drop(Call& call, Server& server, const ResidentView& tensor,
                        std::optional<uint64_t> if_version) {
  v1::DropRequest request;
  WF_CO_RETURN_IF_ERROR(codec::Encode(tensor, *request.mutable_tensor()));
  if (if_version) request.set_if_version(*if_version);
  v1::DropResponse response;
  const absl::Status status = co_await Unary(call, server, WF_METHOD(Drop), request, response);
  // With an id, NOT_FOUND leaves open that another state has the name.
  if (status.ok() || (absl::IsNotFound(status) && tensor.id == 0)) {
    server.running_history.Forget(tensor.name);
  }
  co_return status;
}

TaskOr<TensorInfo> Reshape(Call& call, Server& server, const ResidentView& tensor,
                           const Shape& shape, std::optional<uint64_t> if_version) {
  v1::ReshapeRequest request;
  WF_CO_RETURN_IF_ERROR(codec::Encode(tensor, *request.mutable_tensor()));
  request.mutable_shape()->Add(shape.begin(), shape.end());
  if (if_version) request.set_if_version(*if_version);
  v1::ReshapeResponse response;
  WF_CO_RETURN_IF_ERROR(co_await Unary(call, server, WF_METHOD(Reshape), request, response));
  co_return Understood(codec::Decode(response.info()));
}

TaskOr<int64_t> RegisterRegion(Call& call, Server& server, const std::string& name, bool owned) {
  WF_CO_RETURN_IF_ERROR(codec::CheckUtf8(name));
  v1::RegisterRegionRequest request;
  request.set_name(name);
  request.set_owned(owned);
  v1::RegisterRegionResponse response;
  WF_CO_RETURN_IF_ERROR(co_await Unary(call, server, WF_METHOD(RegisterRegion), request, response));
  co_return response.bytes();
}

Task<absl::Status> UnregisterRegion(Call& call, Server& server, const std::string& name) {
  WF_CO_RETURN_IF_ERROR(codec::CheckUtf8(name));
  v1::UnregisterRegionRequest request;
  request.set_name(name);
  v1::UnregisterRegionResponse response;
  co_return co_await Unary(call, server, WF_METHOD(UnregisterRegion), request, response);
}

TaskOr<std::vector<RegionInfo>> ListRegions(Call& call, Server& server) {
  const v1::ListRegionsRequest request;
  v1::ListRegionsResponse response;
  const absl::Status status =
      co_await Unary(call, server, WF_METHOD(ListRegions), request, response);
  if (absl::IsUnimplemented(status)) {
    co_return absl::UnimplementedError("this server is too old to list regions");
  }
  if (!status.ok()) co_return status;
  std::vector<RegionInfo> regions;
  regions.reserve(response.regions_size());
  for (const v1::RegionInfo& region : response.regions()) regions.push_back(codec::Decode(region));
  co_return std::move(regions);
}

TaskOr<Explanation> Explain(Call& call, Server& server, const ExplainSpec& spec) {
  WF_CO_RETURN_IF_ERROR(co_await Require(call, server, FeatureUsedBy(spec)));
  WF_CO_ASSIGN_OR_RETURN(const v1::ExplainRequest request, codec::Encode(spec));
  v1::ExplainResponse response;
  const absl::Status status = co_await Unary(call, server, WF_METHOD(Explain), request, response);
  if (!status.ok()) {
    co_return co_await IdentifyOversizedRequest(call, server, request.ByteSizeLong(), status);
  }
  if (response.mode().empty() && UsesNewerFields(spec)) {
    co_return absl::FailedPreconditionError(
        "this server is too old to explain segments, groups, states or streams");
  }
  co_return Understood(codec::Decode(response));
}

TaskOr<ServerInfo> Info(Call& call, Server& server) {
  const v1::GetInfoRequest request;
  v1::GetInfoResponse response;
  WF_CO_RETURN_IF_ERROR(co_await Unary(call, server, WF_METHOD(GetInfo), request, response));
  ServerInfo info = codec::Decode(response);
  server.message_limit = info.max_message_bytes;
  server.newest_feature = NewestFeatureOf(info);
  co_return std::move(info);
}

Task<absl::Status> Require(Call& call, Server& server, Feature feature) {
  if (feature <= server.newest_feature) co_return absl::OkStatus();
  WF_CO_ASSIGN_OR_RETURN(const ServerInfo info, co_await Info(call, server));
  co_return feature <= NewestFeatureOf(info) ? absl::OkStatus() : TooOldFor(feature);
}

TaskOr<int64_t> MessageLimit(Call& call, Server& server) {
  WF_CO_ASSIGN_OR_RETURN(const ServerInfo info, co_await Info(call, server));
  co_return info.max_message_bytes;
}

Task<absl::Status> Health(Call& call, Server& server, const char* service) {
  // The health messages have the wire format of these wrappers. Using them keeps grpc.health.v1 out
  // of this library, where it would clash with an application's own copy.
  google::protobuf::StringValue request;
  request.set_value(service);
  google::protobuf::Int32Value state;
  WF_CO_RETURN_IF_ERROR(
      co_await Unary(call, server, "/grpc.health.v1.Health/Check", request, state));
  constexpr int kServing = 1;
  if (state.value() == kServing) co_return absl::OkStatus();
  co_return absl::UnavailableError(
      absl::StrCat("the server at ", Quoted(server.address), " is not serving"));
}

}  // namespace warpfold::internal
