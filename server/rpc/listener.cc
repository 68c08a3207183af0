#include "server/rpc/listener.h"

#include <grpc/grpc.h>
#include <grpcpp/resource_quota.h>

#include <chrono>
#include <utility>

#include "common/status.h"
#include "common/text.h"
#include "server/rpc/address.h"

namespace warpfold {
namespace {

// Time for the last replies and health updates to leave. Streams that never end by themselves, such
// as health watchers, hold the server for this long and not for the whole grace period.
constexpr std::chrono::milliseconds kLinger(200);

constexpr int kMostReflectionThreads = 32;
constexpr int kHandshakeMs = 20'000;
constexpr int kKeepaliveMs = 60'000;

// There is no limit on a connection's age or idleness: gRPC's filter for those costs every call.
void BoundConnections(grpc::ServerBuilder& builder) {
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
}

// gRPC inflates a message before any limit or token applies, and 1 MiB can inflate to 1 GiB.
void RefuseCompression(grpc::ServerBuilder& builder) {
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(
    grpc::ServerBuilder& builder, const std::string& address,
    std::shared_ptr<grpc::ServerCredentials> credentials, int64_t buffer_bytes) {
  const std::string failure = absl::StrCat("cannot listen on ", Quoted(address));
  WF_RETURN_IF_ERROR(Within(failure, CheckAddressForm(address)));
  WF_RETURN_IF_ERROR(Within(failure, CheckSocketIsFree(address)));

  int port = 0;
  builder.AddListeningPort(address, std::move(credentials), &port);
  // Otherwise a second server would share the port, and take half of the first one's callers.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(buffer_bytes).SetMaxThreads(kMostReflectionThreads));
  BoundConnections(builder);
  RefuseCompression(builder);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) {
    return absl::UnavailableError(
        absl::StrCat(failure, ": the address is in use, or is not one that this user can bind"));
  }
  return std::unique_ptr<Listener>(new Listener(std::move(server), WithPort(address, port)));
}

Listener::~Listener() { server_->Shutdown(std::chrono::system_clock::now() + kLinger); }

}  // namespace warpfold
