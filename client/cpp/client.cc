#include "client/cpp/client.h"

#include <google/protobuf/wrappers.pb.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "absl/strings/match.h"
#include "common/status.h"
#include "common/text.h"
#include "proto/message_size.h"
#include "proto/reply_codec.h"
#include "proto/request_codec.h"
#include "warpfold/v1/service.grpc.pb.h"

namespace warpfold {
namespace {

using Clock = std::chrono::system_clock;
using Stub = v1::WarpfoldService::Stub;

// The health messages have the wire format of these wrappers. Using them keeps grpc.health.v1 out
// of this library, where it would clash with an application's own copy.
using HealthStub =
    grpc::TemplatedGenericStub<google::protobuf::StringValue, google::protobuf::Int32Value>;

// A request up to this size is quicker to send than to ask about.
constexpr size_t kSmallRequestBytes = size_t{4} << 20;

// One deadline for all the round trips of a call.
struct Budget {
  explicit Budget(CallOptions call) : stop(std::move(call.stop)) {
    constexpr std::chrono::duration<double> kForever = std::chrono::years(100);
    if (call.timeout && *call.timeout < kForever) {
      deadline = Clock::now() + std::chrono::ceil<Clock::duration>(std::max(*call.timeout, {}));
    }
  }

  Clock::time_point deadline = Clock::time_point::max();
  std::stop_token stop;
};

bool IsLoopback(const std::string& address) {
  return absl::StartsWith(address, "127.") || absl::StartsWith(address, "localhost:") ||
         absl::StartsWith(address, "[::1]:");
}

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address,
                                           const ClientOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // Despite its name, this is how long gRPC gives one attempt to connect.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                   static_cast<int>(options.connect_timeout.count()));
  // gRPC would leave a restarted server untried for up to two minutes, even by a new client.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // An http_proxy in the environment cannot reach this host's loopback.
  if (IsLoopback(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

// A reply that this client cannot read is not the caller's mistake.
template <typename T>
absl::StatusOr<T> Understood(absl::StatusOr<T> decoded) {
  if (decoded.ok()) return decoded;
  return absl::InternalError(absl::StrCat("malformed reply: ", decoded.status().message()));
}

}  // namespace

class Client::Connection {
 public:
  Connection(std::string address, const ClientOptions& options)
      : address_(std::move(address)), channel_(OpenChannel(address_, options)), stub_(channel_) {}

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request, const Budget& budget) {
    Response response;
    WF_RETURN_IF_ERROR(Run(budget, [&](grpc::ClientContext& context) {
      return (stub_.*method)(&context, request, &response);
    }));
    return response;
  }

  // The same for a request that may be too large, which gRPC refuses without naming the flag.
  template <typename Method, typename Request>
  auto CallWithinLimit(Method method, const Request& request, const Budget& budget) {
    auto response = Call(method, request, budget);
    if (absl::IsResourceExhausted(response.status())) {
      const absl::Status size = CheckSize(request.ByteSizeLong(), budget);
      if (absl::IsResourceExhausted(size)) response = size;
    }
    return response;
  }

  // Refuses `bytes` of data that the server would refuse, before they are copied and sent.
  absl::Status CheckUpload(size_t bytes, const Budget& budget) {
    return bytes <= trusted_bytes_ ? absl::OkStatus() : CheckSize(bytes, budget);
  }

  absl::Status Health(const Budget& budget) {
    constexpr int kServing = 1;
    const google::protobuf::StringValue whole_server;
    google::protobuf::Int32Value state;
    WF_RETURN_IF_ERROR(Run(budget, [&](grpc::ClientContext& context) {
      const auto done = std::make_shared<std::promise<grpc::Status>>();
      HealthStub(channel_).UnaryCall(
          &context, "/grpc.health.v1.Health/Check", {}, &whole_server, &state,
          [done](grpc::Status status) { done->set_value(std::move(status)); });
      return done->get_future().get();
    }));
    if (state.value() == kServing) return absl::OkStatus();
    return absl::UnavailableError(
        absl::StrCat("the server at ", Quoted(address_), " is not serving"));
  }

 private:
  template <typename Invoke>
  absl::Status Run(const Budget& budget, const Invoke& invoke) {
    grpc::ClientContext context;
    context.set_deadline(budget.deadline);
    const std::stop_callback cancel(budget.stop, [&] { context.TryCancel(); });
    // gRPC rounds a deadline up to the next millisecond, in which a quick call would still run.
    const grpc::Status status = Clock::now() < budget.deadline
                                    ? invoke(context)
                                    : grpc::Status(grpc::DEADLINE_EXCEEDED, "the timeout is spent");

    absl::Status result(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
    if (absl::IsDeadlineExceeded(result)) {
      return Within(absl::StrCat("no answer from ", Quoted(address_), " in time"), result);
    }
    if (absl::IsUnavailable(result) && channel_->GetState(false) != GRPC_CHANNEL_READY) {
      return Within(absl::StrCat("cannot reach a server at ", Quoted(address_)), result);
    }
    return result;
  }

  absl::Status CheckSize(size_t bytes, const Budget& budget) {
    WF_ASSIGN_OR_RETURN(const v1::GetInfoResponse info,
                        Call(&Stub::GetInfo, v1::GetInfoRequest(), budget));
    trusted_bytes_ = info.max_message_bytes();
    return codec::CheckMessageSize("request", bytes, info.max_message_bytes());
  }

  const std::string address_;
  const std::shared_ptr<grpc::Channel> channel_;
  Stub stub_;
  // Larger uploads ask for the limit again, since a restart may have raised it.
  std::atomic<size_t> trusted_bytes_ = kSmallRequestBytes;
};

absl::StatusOr<Client> Client::Connect(const std::string& address, ClientOptions options) {
  // gRPC would quietly try port 443.
  if (!absl::StrContains(address, ':') || address.front() == ':' || address.back() == ':') {
    return Invalid("the server's address is ", Quoted(address),
                   "; it must be host:port or unix:PATH");
  }
  return Client(std::make_shared<Connection>(address, options));
}

absl::StatusOr<Reply> Client::Reduce(std::vector<TensorView> inputs, const ReduceSpec& spec,
                                     CallOptions call) const {
  const Budget budget(std::move(call));
  size_t bytes = 0;
  for (size_t k = 0; k < std::min<size_t>(inputs.size(), kMaxInputs); ++k) {
    WF_ASSIGN_OR_RETURN(inputs[k], Within(InputName(k), codec::TrimToFootprint(inputs[k])));
    bytes += inputs[k].bytes.size();
  }
  WF_RETURN_IF_ERROR(connection_->CheckUpload(bytes, budget));
  WF_ASSIGN_OR_RETURN(const v1::ReduceRequest request, codec::Encode(inputs, spec));
  WF_ASSIGN_OR_RETURN(v1::ReduceResponse response,
                      connection_->CallWithinLimit(&Stub::Reduce, request, budget));
  if (response.results_size() != request.spec().reductions_size()) {
    return absl::InternalError("malformed reply: it needs one result for each reduction");
  }
  return Understood(codec::Decode(std::move(response)));
}

absl::StatusOr<Tensor> Client::Reduce(std::string op, TensorView x, const ReduceOptions& options,
                                      CallOptions call) const {
  return Reduce(std::move(op), std::vector{std::move(x)}, options, std::move(call));
}

absl::StatusOr<Tensor> Client::Reduce(std::string op, std::vector<TensorView> inputs,
                                      const ReduceOptions& options, CallOptions call) const {
  const ReduceSpec spec = {.reductions = {{.op = std::move(op)}},
                           .axes = options.axes.list(),
                           .keepdims = options.keepdims};
  WF_ASSIGN_OR_RETURN(Reply reply, Reduce(std::move(inputs), spec, std::move(call)));
  return std::move(reply.results.front().tensor);
}

absl::StatusOr<Explanation> Client::Explain(const ExplainSpec& spec, CallOptions call) const {
  const Budget budget(std::move(call));
  WF_ASSIGN_OR_RETURN(const v1::ExplainRequest request, codec::Encode(spec));
  WF_ASSIGN_OR_RETURN(const v1::ExplainResponse response,
                      connection_->CallWithinLimit(&Stub::Explain, request, budget));
  return Understood(codec::Decode(response));
}

absl::StatusOr<ServerInfo> Client::Info(CallOptions call) const {
  WF_ASSIGN_OR_RETURN(
      const v1::GetInfoResponse response,
      connection_->Call(&Stub::GetInfo, v1::GetInfoRequest(), Budget(std::move(call))));
  return codec::Decode(response);
}

absl::Status Client::Health(CallOptions call) const {
  return connection_->Health(Budget(std::move(call)));
}

}  // namespace warpfold
