#include "client/cpp/client.h"

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <mutex>
#include <type_traits>

#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "client/cpp/internal/background.h"
#include "client/cpp/internal/batch.h"
#include "client/cpp/internal/callback_thread.h"
#include "client/cpp/internal/calls.h"
#include "client/cpp/internal/gpu_mapping.h"
#include "client/cpp/internal/queue_pool.h"
#include "client/cpp/internal/routing.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold {
namespace {

using internal::Call;
using internal::Effect;
using internal::Server;

absl::Status CheckAddress(const std::string& address) {
  // gRPC would quietly try port 443.
  if (absl::StrContains(address, ':') && address.front() != ':' && address.back() != ':') {
    return absl::OkStatus();
  }
  return Invalid("the server's address is ", Quoted(address),
                 "; it must be host:port or unix:PATH");
}

Effect WriteIf(std::optional<uint64_t> if_version) {
  return if_version ? Effect::kGuardedWrite : Effect::kWrite;
}

// The server refuses a Put that goes to no resident tensor.
Effect EffectOfPut(const Destination& destination) {
  return std::max(internal::EffectOf(destination), Effect::kReads);
}

absl::Status ToStatus(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::exception& exception) {
    return absl::UnknownError(absl::StrCat("an exception ended the call: ", exception.what()));
  } catch (...) {
    return absl::UnknownError("an exception ended the call");
  }
}

template <typename Outcome>
internal::Task<Outcome> Failed(absl::Status failure) {
  co_return failure;
}

// Stands in for a std::promise, and gives the outcome to a callback.
template <typename T>
struct CallbackOutcome {
  void set_value(absl::StatusOr<T> value) {
    if (done == nullptr) return;
    thread.Post([callback = std::move(done), result = std::move(value)]() mutable {
      std::move(callback)(std::move(result));
    });
  }
  void set_exception(const std::exception_ptr& thrown) { set_value(ToStatus(thrown)); }

  internal::CallbackThread& thread;
  Callback<T> done;
};

}  // namespace

// Runs tasks, on the caller's thread or in the background.
class Client::Runner {
 public:
  Runner(const std::string& address, ClientOptions options, internal::Credentials credentials)
      : servers_(address, std::move(options), std::move(credentials)) {}

  internal::Servers& servers() { return servers_; }

  // `body` is a function from a Call to a Task.
  template <typename Body>
  auto Wait(CallOptions options, Body body) {
    NoticeClosedConnections();
    internal::QueuePool::Lease lease(queues_);
    Call call(lease.queue(), std::move(options));
    return body(call).Run([&] { lease.queue().Advance(); });
  }

  template <typename Body>
  auto Start(CallOptions options, Body body) {
    std::promise<typename std::invoke_result_t<Body, Call&>::Value> promise;
    auto future = promise.get_future();
    background().Start(std::move(options), std::move(body), std::move(promise));
    return future;
  }

  template <typename Body, typename T>
  void Start(CallOptions options, Body body, Callback<T> done) {
    std::call_once(callbacks_started_, [this] { callbacks_.emplace(); });
    background().Start(std::move(options), std::move(body),
                       CallbackOutcome<T>{*callbacks_, std::move(done)});
  }

  // The body that tries function(call, server, arguments...) as `effect` allows. It owns the
  // arguments.
  template <typename Function, typename... Arguments>
  auto Routed(Effect effect, Function function, Arguments... arguments) {
    return [this, effect, function, ... arguments = std::move(arguments)](Call& call) {
      absl::Status ready;
      (ready.Update(AwaitGpuWriters(arguments)), ...);
      const auto attempt = [&](Server& server) { return function(call, server, arguments...); };
      using Outcome = typename std::invoke_result_t<decltype(attempt), Server&>::Value;
      if (!ready.ok()) return Failed<Outcome>(ready);
      return internal::Route(servers_, call, effect, attempt);
    };
  }

  template <typename Function, typename... Arguments>
  auto Run(CallOptions options, Effect effect, Function function, const Arguments&... arguments) {
    return Wait(std::move(options), Routed(effect, function, std::cref(arguments)...));
  }

  // The bodies of the async calls, each of which serves both its forms.
  auto Reduce(ReduceRequest request) {
    const Effect effect = internal::EffectOf(request);
    return Routed(effect, internal::Reduce, std::move(request), std::span<const Source>());
  }
  auto Batch(std::vector<ReduceRequest> steps) {
    return [this, steps = std::move(steps)](Call& call) {
      return internal::Batch(call, servers_, steps);
    };
  }
  auto Put(Operand tensor, Destination destination) {
    const Effect effect = EffectOfPut(destination);
    return Routed(effect, internal::Put, std::move(tensor), std::move(destination), nullptr);
  }
  auto Get(ResidentView tensor) { return Routed(Effect::kReads, internal::Get, std::move(tensor)); }

  // Never retried: the question is how the server is now.
  absl::Status Probe(CallOptions options, const char* service) {
    return Wait(std::move(options), [&](Call& call) {
      Server& server = servers_.list.front();
      server.ReopenIfFailed();
      return internal::Health(call, server, service);
    });
  }

 private:
  // Does nothing for an argument that is no request or operand.
  template <typename Argument>
  absl::Status AwaitGpuWriters(const Argument& argument) const {
    if constexpr (requires { servers_.gpu_regions.AwaitWriters(argument); }) {
      return servers_.gpu_regions.AwaitWriters(argument);
    } else {
      return absl::OkStatus();
    }
  }

  // Between calls nothing reads the connections. So if a server has restarted meanwhile, gRPC would
  // send the next call into the closed one, and a write that fails in that way cannot be retried.
  void NoticeClosedConnections() {
    constexpr std::chrono::milliseconds kShortestRestart(10);
    const auto now = std::chrono::steady_clock::now();
    if (now - last_call_.exchange(now) < kShortestRestart) return;
    internal::QueuePool::Lease(queues_).queue().ReadSockets();
  }

  internal::Background& background() {
    NoticeClosedConnections();
    std::call_once(started_, [this] { background_.emplace(); });
    return *background_;
  }

  internal::Servers servers_;
  internal::QueuePool queues_;
  std::atomic<std::chrono::steady_clock::time_point> last_call_;
  std::once_flag callbacks_started_;
  std::optional<internal::CallbackThread> callbacks_;
  std::once_flag started_;
  std::optional<internal::Background> background_;  // Last, since its calls use all the above.
};

absl::StatusOr<Client> Client::Connect(const std::string& address, ClientOptions options) {
  WF_RETURN_IF_ERROR(CheckAddress(address));
  for (const std::string& replica : options.replicas) WF_RETURN_IF_ERROR(CheckAddress(replica));
  WF_ASSIGN_OR_RETURN(internal::Credentials credentials, internal::LoadCredentials(options));
  return Client(std::make_shared<Runner>(address, std::move(options), std::move(credentials)));
}

absl::StatusOr<Tensor> Client::Reduce(std::string op, TensorView x, const ReduceOptions& options,
                                      CallOptions call) const {
  return Reduce(std::move(op), Inputs(std::move(x)), options, std::move(call));
}

absl::StatusOr<Tensor> Client::Reduce(std::string op, Inputs inputs, const ReduceOptions& options,
                                      CallOptions call) const {
  const ReduceRequest request = {.inputs = std::move(inputs).list(),
                                 .spec = {.reductions = {{.op = std::move(op)}},
                                          .axes = options.axes.list(),
                                          .keepdims = options.keepdims}};
  WF_ASSIGN_OR_RETURN(Reply reply, Reduce(request, std::move(call)));
  return std::move(reply.results.front().tensor);
}

absl::StatusOr<Reply> Client::Reduce(Inputs inputs, const ReduceSpec& spec,
                                     CallOptions call) const {
  return Reduce(ReduceRequest{std::move(inputs).list(), spec}, std::move(call));
}

absl::StatusOr<Reply> Client::Reduce(const ReduceRequest& request, CallOptions call) const {
  return ReduceFrom(request, {}, std::move(call));
}

absl::StatusOr<Reply> Client::Search(const TypedOperand& rows, const TypedOperand& queries,
                                     const SearchOptions& options, CallOptions call) const {
  WF_ASSIGN_OR_RETURN(const ReduceRequest request, SearchRequest(rows, queries, options));
  return Reduce(request, std::move(call));
}

absl::StatusOr<Tensor> Client::Take(Operand rows, Operand indices, CallOptions call) const {
  WF_ASSIGN_OR_RETURN(Reply reply,
                      Reduce(TakeRequest(std::move(rows), std::move(indices)), std::move(call)));
  return std::move(reply.results.front().tensor);
}

absl::StatusOr<Reply> Client::ReduceFrom(const ReduceRequest& request,
                                         const std::vector<Source>& sources,
                                         CallOptions call) const {
  return runner_->Run(std::move(call), internal::EffectOf(request), internal::Reduce, request,
                      std::span(sources));
}

absl::StatusOr<BatchReply> Client::Batch(std::span<const ReduceRequest> steps,
                                         CallOptions call) const {
  return runner_->Wait(std::move(call), [&](Call& running) {
    return internal::Batch(running, runner_->servers(), steps);
  });
}

absl::StatusOr<TensorInfo> Client::Put(const Operand& tensor, const Destination& destination,
                                       CallOptions call) const {
  return runner_->Run(std::move(call), EffectOfPut(destination), internal::Put, tensor, destination,
                      static_cast<const Source*>(nullptr));
}

absl::StatusOr<TensorInfo> Client::PutFrom(const Streamed& tensor, const Source& source,
                                           const Destination& destination, CallOptions call) const {
  return runner_->Run(std::move(call), EffectOfPut(destination), internal::Put, Operand(tensor),
                      destination, &source);
}

absl::StatusOr<Tensor> Client::Get(const ResidentView& tensor, CallOptions call) const {
  return runner_->Run(std::move(call), Effect::kReads, internal::Get, tensor);
}

absl::Status Client::GetInto(const ResidentView& tensor, const Sink& sink, CallOptions call) const {
  return runner_->Run(std::move(call), Effect::kReads, internal::GetInto, tensor, sink);
}

absl::StatusOr<TensorInfo> Client::Stat(const std::string& name, CallOptions call) const {
  return runner_->Run(std::move(call), Effect::kReads, internal::Stat, name);
}

absl::StatusOr<std::vector<TensorInfo>> Client::List(const std::string& prefix,
                                                     CallOptions call) const {
  return runner_->Run(std::move(call), Effect::kReads, internal::List, prefix);
}

absl::Status Client::Drop(const ResidentView& tensor, std::optional<uint64_t> if_version,
                          CallOptions call) const {
  return runner_->Run(std::move(call), WriteIf(if_version), internal::Drop, tensor, if_version);
}

absl::StatusOr<TensorInfo> Client::Reshape(const ResidentView& tensor, const Shape& shape,
                                           std::optional<uint64_t> if_version,
                                           CallOptions call) const {
  return runner_->Run(std::move(call), WriteIf(if_version), internal::Reshape, tensor, shape,
                      if_version);
}

absl::StatusOr<int64_t> Client::RegisterRegion(const std::string& name, CallOptions call) const {
  // Registering twice is the same as registering once.
  return runner_->Run(std::move(call), Effect::kReads, internal::RegisterRegion, name,
                      /*owned=*/false);
}

absl::StatusOr<int64_t> Client::RegisterOwnedRegion(const std::string& name,
                                                    CallOptions call) const {
  return runner_->Run(std::move(call), Effect::kReads, internal::RegisterRegion, name,
                      /*owned=*/true);
}

absl::Status Client::UnregisterRegion(const std::string& name, CallOptions call) const {
  return runner_->Run(std::move(call), Effect::kWrite, internal::UnregisterRegion, name);
}

absl::StatusOr<std::vector<RegionInfo>> Client::ListRegions(CallOptions call) const {
  return runner_->Run(std::move(call), Effect::kReads, internal::ListRegions);
}

absl::StatusOr<std::unique_ptr<internal::GpuMapping>> Client::MapGpuMemory(
    const internal::GpuAllocation& allocation, CallOptions call) const {
  const auto open = [&](Call& opening, Server& server) {
    return internal::GpuMapping::Open(opening, server, runner_->servers().gpu_regions, allocation);
  };
  return runner_->Run(std::move(call), Effect::kReads, open);
}

std::future<absl::StatusOr<Reply>> Client::ReduceAsync(ReduceRequest request,
                                                       CallOptions call) const {
  return runner_->Start(std::move(call), runner_->Reduce(std::move(request)));
}

std::future<absl::StatusOr<BatchReply>> Client::BatchAsync(std::vector<ReduceRequest> steps,
                                                           CallOptions call) const {
  return runner_->Start(std::move(call), runner_->Batch(std::move(steps)));
}

std::future<absl::StatusOr<TensorInfo>> Client::PutAsync(Operand tensor, Destination destination,
                                                         CallOptions call) const {
  return runner_->Start(std::move(call), runner_->Put(std::move(tensor), std::move(destination)));
}

std::future<absl::StatusOr<Tensor>> Client::GetAsync(ResidentView tensor, CallOptions call) const {
  return runner_->Start(std::move(call), runner_->Get(std::move(tensor)));
}

void Client::ReduceAsync(ReduceRequest request, CallOptions call, Callback<Reply> done) const {
  runner_->Start(std::move(call), runner_->Reduce(std::move(request)), std::move(done));
}

void Client::BatchAsync(std::vector<ReduceRequest> steps, CallOptions call,
                        Callback<BatchReply> done) const {
  runner_->Start(std::move(call), runner_->Batch(std::move(steps)), std::move(done));
}

void Client::PutAsync(Operand tensor, Destination destination, CallOptions call,
                      Callback<TensorInfo> done) const {
  runner_->Start(std::move(call), runner_->Put(std::move(tensor), std::move(destination)),
                 std::move(done));
}

void Client::GetAsync(ResidentView tensor, CallOptions call, Callback<Tensor> done) const {
  runner_->Start(std::move(call), runner_->Get(std::move(tensor)), std::move(done));
}

absl::StatusOr<Explanation> Client::Explain(const ExplainSpec& spec, CallOptions call) const {
  // A kernel is compiled for the server that holds the data.
  const Effect effect = spec.compile ? Effect::kReads : Effect::kNone;
  return runner_->Run(std::move(call), effect, internal::Explain, spec);
}

absl::StatusOr<ServerInfo> Client::Info(CallOptions call) const {
  return runner_->Run(std::move(call), Effect::kReads, internal::Info);
}

absl::Status Client::Health(CallOptions call) const {
  return runner_->Probe(std::move(call), /*service=*/"");
}

absl::Status Client::Liveness(CallOptions call) const {
  return runner_->Probe(std::move(call), "liveness");
}

std::string RequestId(const absl::Status& failure) {
  return std::string(failure.GetPayload(internal::kRequestIdPayload).value_or(absl::Cord()));
}

}  // namespace warpfold
