#include "server/rpc/net/process.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/grpc.h>
#include <grpc/support/log.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <sys/resource.h>

#include <algorithm>
#include <string>

#include "absl/strings/match.h"
#include "absl/synchronization/mutex.h"
#include "server/log/log.h"

namespace warpfold {
namespace {

// What these libraries call an error is mostly a caller's doing, such as a failed handshake.
void LogForLibrary(const char* library, bool fatal, bool error, absl::string_view text) {
  const LogLevel level = error ? LogLevel::kWarn : LogLevel::kInfo;
  LogRationed(fatal ? LogLevel::kError : level, library, {{"text", text}});
}

void TakeOverLibrariesLogs() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    LogForLibrary("grpc", absl::StartsWith(entry->message, "assertion failed"),
                  entry->severity == GPR_LOG_SEVERITY_ERROR, entry->message);
  });
  google::protobuf::SetLogHandler([](google::protobuf::LogLevel level, const char* /*file*/,
                                     int /*line*/, const std::string& text) {
    LogForLibrary("protobuf", level == google::protobuf::LOGLEVEL_FATAL,
                  level != google::protobuf::LOGLEVEL_INFO, text);
  });
}

// The limit on open files is the limit on connections, so it follows the memory that they may take.
void LimitOpenFiles(const RpcOptions& options) {
  constexpr int64_t kConnectionBytes = 64 << 10;
  rlimit files = {};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur =
      std::min<rlim_t>(files.rlim_max, 1024 + options.message_memory / kConnectionBytes);
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

void PrepareProcess(const RpcOptions& options) {
  LimitOpenFiles(options);
  TakeOverLibrariesLogs();
  // Distributions leave on this debugging aid, which takes a global lock for each of gRPC's
  // mutexes.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // Never undone: grpc_shutdown waits for a poller that sleeps for 10 s after a large reply.
  grpc_init();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
}

}  // namespace warpfold
