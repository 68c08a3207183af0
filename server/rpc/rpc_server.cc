#include "server/rpc/rpc_server.h"

#include <grpc/grpc.h>

#include <utility>
#include <vector>

#include "common/reason.h"
#include "common/status.h"
#include "server/engine/engine.h"
#include "server/engine/regions/gpu_regions.h"
#include "server/log/log.h"
#include "server/rpc/net/health.h"
#include "server/rpc/net/listener.h"
#include "server/rpc/service/service.h"

namespace warpfold {
namespace {

// A client queues what it may not send, so the gate should refuse long before this is reached.
constexpr int kSpareStreams = 1024;

// For 256 regions of shared memory, and for the health port, metrics and compilers.
constexpr int kSpareFiles = 384;

void SetNamespaces(const Tokens& tokens, Engine& engine) {
  engine.SetQuotas(tokens.quotas());
  engine.DivideRegionsAmong(std::ssize(tokens.Namespaces()));
}

std::vector<NamespaceUsage> UsageByNamespace(const CallGate& gate, const Engine& engine) {
  std::vector<NamespaceUsage> all = gate.UsageByNamespace();
  for (NamespaceUsage& usage : all) usage.info = engine.DescribeNamespace({usage.info.name});
  return all;
}

}  // namespace

struct RpcServer::Parts {
  Parts(Engine& engine, Metrics& metrics, const RpcOptions& options, const Credentials& credentials)
      : engine(engine),
        gate(metrics, options, credentials.tokens),
        watched(metrics.WatchNamespaces([this] { return UsageByNamespace(gate, this->engine); })),
        service(MakeService(engine, gate, options)) {}

  Engine& engine;
  CallGate gate;
  std::shared_ptr<void> watched;
  std::unique_ptr<grpc::Service> service;
  std::unique_ptr<Listener> listener;
  std::shared_ptr<void> health_report;
};

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(Engine& engine, Metrics& metrics,
                                                            ServerHealth& health,
                                                            const RpcOptions& options,
                                                            const Credentials& credentials) {
  if (credentials.tokens) SetNamespaces(*credentials.tokens, engine);
  auto parts = std::make_unique<Parts>(engine, metrics, options, credentials);
  grpc::ServerBuilder builder;
  builder.RegisterService(parts->service.get());
  builder.SetMaxReceiveMessageSize(options.max_message_bytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, options.window_bytes());
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, options.window_bytes());
  Listener::Settings settings = {
      .address = options.listen,
      .tls = credentials.tls,
      // Admitted calls' buffers fit in the budget, so it is not they that take gRPC past this.
      .buffer_bytes = options.message_memory + options.max_message_bytes,
      .streams = options.max_calls + kMostGpuRegions + kSpareStreams,
      .spare_files = kSpareFiles,
      .guard = credentials.tokens ? GuardReflection(parts->gate) : nullptr};
  WF_ASSIGN_OR_RETURN(parts->listener, Listener::Start(builder, std::move(settings)));
  parts->health_report = health.ReportOn(*parts->listener);
  return std::unique_ptr<RpcServer>(new RpcServer(std::move(parts)));
}

RpcServer::RpcServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

RpcServer::~RpcServer() = default;

const std::string& RpcServer::address() const { return parts_->listener->address(); }

absl::Status RpcServer::ReplaceCredentials(const Credentials& credentials) {
  if (credentials.tls) WF_RETURN_IF_ERROR(parts_->listener->ReplaceKeys(*credentials.tls));
  if (credentials.tokens) {
    SetNamespaces(*credentials.tokens,
                  parts_->engine);  // First, so that no token escapes its quota.
    parts_->gate.ReplaceTokens(*credentials.tokens);
  }
  return absl::OkStatus();
}

void RpcServer::Drain(std::chrono::milliseconds grace) {
  if (const int64_t open_calls = parts_->gate.Close(grace); open_calls > 0) {
    Log(LogLevel::kWarn, absl::StrCat("the grace period is over; calls to cancel: ", open_calls));
    Abort(Failure(Reason::kShuttingDown, "the server is shutting down (--shutdown-grace)"));
  }
}

void RpcServer::Abort(const absl::Status& why) { parts_->gate.Abort(why); }

}  // namespace warpfold
