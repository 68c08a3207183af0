#include "server/rpc/service/service.h"

#include <google/protobuf/arena.h>

#include <array>
#include <optional>

#include "common/status.h"
#include "server/base/stopwatch.h"
#include "server/rpc/service/handlers.h"
#include "server/rpc/service/mapping_call.h"
#include "server/rpc/service/streaming_call.h"
#include "server/rpc/service/wire.h"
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
    Api::WithRawCallbackMethod_ListRegions<
    Api::WithRawCallbackMethod_MapGpuMemory<
    Api::Service>>>>>>>>>>>>>>>;
// clang-format on

// The largest request that may be parsed on gRPC's thread, and the largest reply that is not
// counted.
constexpr int64_t kBriefBytes = 32 << 10;

int64_t SizeOf(const Bytes& bytes) { return static_cast<int64_t>(bytes.Length()); }

// A unary call's two messages. They are in an arena because a batch has tens of thousands of small
// parts. A small call's fit in the arena's first block.
template <typename Request, typename Response>
struct Exchange {
  Exchange() {}  // A defaulted one would fill the block with zeros.

  alignas(8) std::array<char, 3 << 10> block;
  google::protobuf::Arena arena{block.data(), block.size()};
  Request& request = *Request::default_instance().New(&arena);
  Response& response = *Response::default_instance().New(&arena);
};

struct SmallReduce : Exchange<v1::ReduceRequest, v1::ReduceResponse> {
  SmallReduce() {}  // As above.

  Handlers::Progress progress;
};

class Service final : public RawService {
 public:
  Service(Engine& engine, CallGate& gate, const RpcOptions& options)
      : gate_(gate), handlers_(engine, options) {}

  grpc::ServerUnaryReactor* Reduce(Context* context, const Bytes* in, Bytes* out) override {
    if (SizeOf(*in) <= kBriefBytes) {
      const absl::StatusOr<std::shared_ptr<const Grant>> grant = gate_.Authenticate(*context);
      if (grant.ok() && gate_.Admit(Method::kReduce, **grant).ok()) {
        return ReduceSmall(**grant, context, in, out);
      }
    }
    return Unary(Method::kReduce, &Handlers::Reduce, context, in, out);
  }
  UnaryCall* Batch(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(Method::kBatch, &Handlers::Batch, context, in, out);
  }
  UnaryCall* Explain(Context* context, const Bytes* in, Bytes* out) override {
    return Unary(Method::kExplain, &Handlers::Explain, context, in, out);
  }
  UnaryCall* GetInfo(Context* context, const Bytes* in, Bytes* out) override {
    return Unary<Blocking::kNever>(Method::kGetInfo, &Handlers::GetInfo, context, in, out);
  }
  UnaryCall* Stat(Context* context, const Bytes* in, Bytes* out) override {
    return Unary<Blocking::kNever>(Method::kStat, &Handlers::Stat, context, in, out);
  }
  UnaryCall* List(Context* context, const Bytes* in, Bytes* out) override {
    return Unary<Blocking::kNever>(Method::kList, &Handlers::List, context, in, out);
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
  UnaryCall* ListRegions(Context* context, const Bytes* in, Bytes* out) override {
    return Unary<Blocking::kNever>(Method::kListRegions, &Handlers::ListRegions, context, in, out);
  }
  DuplexCall* ReduceStream(Context* context) override {
    return Duplex(Method::kReduceStream, &Handlers::ReduceStream, context);
  }
  DuplexCall* Put(Context* context) override {
    return Duplex(Method::kPut, &Handlers::Put, context);
  }
  DownloadCall* Get(Context* context, const Bytes* in) override {
    auto* call = new DownloadCall(gate_, Method::kGet, *context);
    call->Start(SizeOf(*in), [=, this](const Caller& caller) {
      v1::GetRequest request;
      WF_RETURN_IF_ERROR(wire::Parse(*in, request, &caller.memory));
      return handlers_.Get(request, *call, caller);
    });
    return call;
  }
  MappingCall* MapGpuMemory(Context* context) override {
    auto* call = new MappingCall(gate_, handlers_, *context);
    call->Start();
    return call;
  }

 private:
  template <Blocking kBlocking = Blocking::kAllowed, typename Request, typename Response>
  UnaryCall* Unary(Method method,
                   absl::Status (Handlers::*handler)(const Request&, Response&, const Caller&)
                       const,
                   Context* context, const Bytes* in, Bytes* out) {
    auto* call = new UnaryCall(gate_, method, *context, *in, *out);
    call->Start(kBlocking, SizeOf(*in), [=, this](const Caller& caller) {
      Exchange<Request, Response> exchange;
      WF_RETURN_IF_ERROR(wire::Parse(*in, exchange.request, &caller.memory));
      WF_RETURN_IF_ERROR((handlers_.*handler)(exchange.request, exchange.response, caller));
      if (kBlocking == Blocking::kNever) {  // It changed nothing, so it may still fail.
        WF_RETURN_IF_ERROR(caller.memory.Grow(exchange.response.ByteSizeLong()));
      }
      return wire::Serialize(exchange.response, *out);
    });
    return call;
  }

  // Most small requests are answered here, with no ServerCall, by gRPC's default reactor: the only
  // kind that ends without waking another thread. gRPC has few threads, which bounds their memory.
  grpc::ServerUnaryReactor* ReduceSmall(const Grant& grant, Context* context, const Bytes* in,
                                        Bytes* out) {
    Stopwatch stopwatch;
    const auto exchange = std::make_shared<SmallReduce>();
    std::optional<absl::Status> status = wire::Parse(*in, exchange->request);
    if (status->ok()) {
      status = Contained([&] {
        return handlers_.ReduceIfBrief(exchange->request, exchange->response, grant,
                                       exchange->progress);
      });
    }
    if (status && status->ok()) status = wire::Serialize(exchange->response, *out);
    if (status && SizeOf(*out) <= kBriefBytes) {
      grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
      reactor->Finish(gate_.Report({Method::kReduce, stopwatch.Lap(), *status, &grant}, *context));
      return reactor;
    }

    auto* call = new UnaryCall(gate_, Method::kReduce, *context, *in, *out);
    if (status) {  // The reply is too large to go uncharged.
      call->Start(Blocking::kNever, SizeOf(*out), [](const Caller&) { return absl::OkStatus(); });
      return call;
    }
    const int64_t held = SizeOf(*in) + static_cast<int64_t>(exchange->arena.SpaceAllocated());
    call->Start(Blocking::kAllowed, held + SizeOf(*in), [=, this](const Caller& caller) {
      WF_RETURN_IF_ERROR(handlers_.FinishReduce(exchange->progress, exchange->response, caller));
      return wire::Serialize(exchange->response, *out);
    });
    return call;
  }

  DuplexCall* Duplex(Method method,
                     absl::Status (Handlers::*handler)(DuplexCall&, const Caller&) const,
                     Context* context) {
    auto* call = new DuplexCall(gate_, method, *context);
    call->Start(handlers_.upload_bytes(),
                [=, this](const Caller& caller) { return (handlers_.*handler)(*call, caller); });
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
