#include "server/rpc/service.h"

#include <google/protobuf/arena.h>

#include <stop_token>
#include <utility>

#include "common/status.h"
#include "server/rpc/handlers.h"
#include "server/rpc/stream.h"
#include "server/rpc/wire.h"
#include "warpfold/v1/service.grpc.pb.h"

namespace warpfold {
namespace {

using Api = v1::WarpfoldService;
using Bytes = grpc::ByteBuffer;
using Context = grpc::CallbackServerContext;

// Every method takes and gives unparsed bytes; wire.h says why.
// clang-format off
using RawService =
    Api::WithRawCallbackMethod_Reduce<
    Api::WithRawCallbackMethod_ReduceStream<
    Api::WithRawCallbackMethod_Batch<
    Api::WithRawCallbackMethod_Explain<
    Api::WithRawCallbackMethod_GetInfo<
    Api::WithRawCallbackMethod_Put<
    Api::WithRawCallbackMethod_Get<
    Api::WithRawCallbackMethod_Stat<
    Api::WithRawCallbackMethod_List<
    Api::WithRawCallbackMethod_Drop<
    Api::WithRawCallbackMethod_Reshape<
    Api::WithRawCallbackMethod_RegisterRegion<
    Api::WithRawCallbackMethod_UnregisterRegion<
    Api::Service>>>>>>>>>>>>>;
// clang-format on

class Service final : public RawService {
 public:
  Service(Engine& engine, CallGate& gate, const RpcOptions& options)
      : gate_(gate), handlers_(engine, options) {}

  grpc::ServerUnaryReactor* Reduce(Context* context, const Bytes* in, Bytes* out) override {
    auto* answered =
        BriefCall::Try(gate_, Method::kReduce, *context, [&] { return ReduceIfBrief(*in, *out); });
    return answered != nullptr ? answered
                               : Unary(Method::kReduce, &Handlers::Reduce, context, in, out);
  }
  UnaryCall* Batch(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(Method::kBatch, &Handlers::Batch, context, in, out);
  }
  UnaryCall* Explain(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(Method::kExplain, &Handlers::Explain, context, in, out);
  }
  UnaryCall* GetInfo(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(Method::kGetInfo, &Handlers::GetInfo, context, in, out);
  }
  UnaryCall* Stat(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(Method::kStat, &Handlers::Stat, context, in, out);
  }
  UnaryCall* List(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(Method::kList, &Handlers::List, context, in, out);
  }
  UnaryCall* Drop(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(Method::kDrop, &Handlers::Drop, context, in, out);
  }
  UnaryCall* Reshape(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(Method::kReshape, &Handlers::Reshape, context, in, out);
  }
  UnaryCall* RegisterRegion(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(Method::kRegisterRegion, &Handlers::RegisterRegion, context, in, out);
  }
  UnaryCall* UnregisterRegion(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(Method::kUnregisterRegion, &Handlers::UnregisterRegion, context, in, out);
  }
  DuplexCall* ReduceStream(Context* context) override {
    return Duplex(Method::kReduceStream, &Handlers::ReduceStream, context);
  }
  DuplexCall* Put(Context* context) override {
    return Duplex(Method::kPut, &Handlers::Put, context);
  }
  DownloadCall* Get(Context* context, const Bytes* in) override {
    auto* call = new DownloadCall(gate_, Method::kGet, *context);
    call->Start([=, this](std::stop_token stop) {
      v1::GetRequest request;
      WF_RETURN_IF_ERROR(wire::Parse(*in, request));
      return handlers_.Get(request, *call, std::move(stop));
    });
    return call;
  }

 private:
  // `Stop` is std::stop_token if the handler may wait, and nothing if it is quick.
  template <typename Request, typename Response, typename... Stop>
  UnaryCall* Unary(Method method,
                   absl::Status (Handlers::*handler)(const Request&, Response&, Stop...) const,
                   Context* context, const Bytes* in, Bytes* out) {
    constexpr Pace kPace = sizeof...(Stop) == 0 ? Pace::kQuick : Pace::kMayWait;
    auto* call = new UnaryCall(gate_, method, *context);
    call->Start(kPace, [=, this]([[maybe_unused]] const std::stop_token& stop) {
      google::protobuf::Arena arena;  // A batch has tens of thousands of small parts.
      Request& request = *Request::default_instance().New(&arena);
      Response& response = *Response::default_instance().New(&arena);
      WF_RETURN_IF_ERROR(wire::Parse(*in, request));
      WF_RETURN_IF_ERROR((handlers_.*handler)(request, response, Stop(stop)...));
      return wire::Serialize(response, *out);
    });
    return call;
  }

  std::optional<absl::Status> ReduceIfBrief(const Bytes& in, Bytes& out) const {
    constexpr size_t kQuickMessageBytes = 32 << 10;
    if (in.Length() > kQuickMessageBytes) return std::nullopt;
    v1::ReduceRequest request;
    v1::ReduceResponse response;
    WF_RETURN_IF_ERROR(wire::Parse(in, request));
    std::optional<absl::Status> status = handlers_.ReduceIfBrief(request, response);
    return status && status->ok() ? wire::Serialize(response, out) : status;
  }

  DuplexCall* Duplex(Method method,
                     absl::Status (Handlers::*handler)(DuplexCall&, std::stop_token) const,
                     Context* context) {
    auto* call = new DuplexCall(gate_, method, *context);
    call->Start(
        [=, this](std::stop_token stop) { return (handlers_.*handler)(*call, std::move(stop)); });
    return call;
  }

  CallGate& gate_;
  const Handlers handlers_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(Engine& engine, CallGate& gate,
                                           const RpcOptions& options) {
  return std::make_unique<Service>(engine, gate, options);
}

}  // namespace warpfold
