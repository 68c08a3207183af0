#include "server/rpc/rpc_server.h"

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <mutex>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "common/status.h"
#include "common/text.h"
#include "server/rpc/service.h"

namespace warpfold {
namespace {

constexpr absl::string_view kUnixScheme = "unix:";

// Time for the last replies and health updates to leave. Streams that never end by themselves, such
// as health watchers, hold the server for this long and not for the whole grace period.
constexpr std::chrono::milliseconds kLinger(250);

// How far a caller may send ahead of its call. Left to itself, gRPC widens this without a useful
// bound when the engine is the slower side, and chunks then wait in fresh pages, not in the cache.
constexpr int kWindowBytes = 4 << 20;

// gRPC replaces whatever socket is at the path, which would cut off a running server unnoticed.
absl::Status CheckSocketPath(absl::string_view path) {
  sockaddr_un name = {.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(name.sun_path)) {
    return Invalid("a socket's path must have 1 to ", sizeof(name.sun_path) - 1, " bytes");
  }
  path.copy(name.sun_path, path.size());
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  const absl::Cleanup close_probe = [probe] { close(probe); };
  const bool taken = connect(probe, reinterpret_cast<const sockaddr*>(&name), sizeof(name)) == 0;
  return taken ? absl::UnavailableError("another server is listening there") : absl::OkStatus();
}

absl::Status CheckAddress(absl::string_view address) {
  if (absl::ConsumePrefix(&address, kUnixScheme)) return CheckSocketPath(address);
  // gRPC would take a missing port for 443, and a large one modulo 2^16.
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == absl::string_view::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port > 65535) {
    return Invalid("it must be host:port, with a port from 0 to 65535, or unix:PATH");
  }
  return absl::OkStatus();
}

std::string WithPort(const std::string& address, int port) {
  if (absl::StartsWith(address, kUnixScheme)) return address;
  return absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
}

void SetUpGrpc() {
  static std::once_flag once;
  std::call_once(once, [] {
    // Never undone: grpc_shutdown waits for a poller that sleeps for 10 s after a large reply.
    grpc_init();
    // gRPC allocates each read's buffer anew. With glibc's thresholds the heap would shrink and
    // grow for every chunk, and faulting its pages in again would cost more than receiving it.
    mallopt(M_MMAP_THRESHOLD, 2 * kWindowBytes);
    mallopt(M_TRIM_THRESHOLD, 8 * kWindowBytes);
    mallopt(M_TOP_PAD, kWindowBytes);
    // Distributions leave on this debugging aid, which takes a global lock for each of gRPC's
    // mutexes.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
}

}  // namespace

struct RpcServer::Parts {
  Parts(Engine& engine, Metrics& metrics, const RpcOptions& options)
      : grace(options.shutdown_grace_seconds),
        gate(metrics, options.max_calls),
        service(MakeService(engine, gate, options)) {}

  std::chrono::seconds grace;
  std::string address;
  CallGate gate;
  std::unique_ptr<grpc::Service> service;
  std::unique_ptr<grpc::Server> server;
};

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(Engine& engine, Metrics& metrics,
                                                            const RpcOptions& options) {
  const std::string failure = absl::StrCat("cannot listen on ", Quoted(options.listen));
  WF_RETURN_IF_ERROR(Within(failure, CheckAddress(options.listen)));
  SetUpGrpc();

  auto parts = std::make_unique<Parts>(engine, metrics, options);
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(options.listen, grpc::InsecureServerCredentials(), &port);
  // Otherwise a second server would share the port, and take half of the first one's callers.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.SetMaxReceiveMessageSize(options.max_message_bytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kWindowBytes);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, kWindowBytes);
  builder.RegisterService(parts->service.get());
  parts->server = builder.BuildAndStart();
  if (parts->server == nullptr) {
    return absl::UnavailableError(
        absl::StrCat(failure, ": the address is in use, or is not one that this user can bind"));
  }
  parts->server->GetHealthCheckService()->SetServingStatus(kServiceName, true);
  parts->address = WithPort(options.listen, port);
  return std::unique_ptr<RpcServer>(new RpcServer(std::move(parts)));
}

RpcServer::RpcServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

RpcServer::~RpcServer() {
  parts_->server->GetHealthCheckService()->Shutdown();
  if (const int64_t open_calls = parts_->gate.Close(parts_->grace); open_calls > 0) {
    spdlog::warn("the grace period is over; calls to cancel: {}", open_calls);
  }
  parts_->server->Shutdown(std::chrono::system_clock::now() + kLinger);
}

const std::string& RpcServer::address() const { return parts_->address; }

}  // namespace warpfold
