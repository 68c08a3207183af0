// warpfold-server: wiring.

#include <csignal>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "common/status.h"
#include "common/text.h"
#include "server/devices.h"
#include "server/engine/disk/backup.h"
#include "server/engine/engine.h"
#include "server/flags.h"
#include "server/log/log.h"
#include "server/metrics/metrics.h"
#include "server/rpc/auth/reloader.h"
#include "server/rpc/net/address.h"
#include "server/rpc/net/health.h"
#include "server/rpc/net/process.h"
#include "server/rpc/precompile.h"
#include "server/rpc/rpc_server.h"
#include "server/shutdown.h"

namespace warpfold {
namespace {

template <typename... Pieces>
void Inform(const Pieces&... pieces) {
  Log(LogLevel::kInfo, absl::StrCat(pieces...));
}

absl::Status Precompile(const std::string& path, Engine& engine, const std::stop_token& stop) {
  WF_ASSIGN_OR_RETURN(const std::vector<ExplainSpec> specs, ReadPrecompileFile(path));
  for (size_t k = 0; k < specs.size(); ++k) {
    const std::string entry = absl::StrCat("entry ", k + 1);
    const absl::StatusOr<Explanation> explanation = Within(entry, engine.Explain(specs[k], stop));
    if (stop.stop_requested()) break;
    WF_RETURN_IF_ERROR(explanation.status());
    if (explanation->compiled) {
      Inform("precompiled ", entry, ": ", explanation->kernel);
    } else {
      Log(LogLevel::kWarn, "--precompile: " + entry + " has empty results, and so no kernel");
    }
  }
  return absl::OkStatus();
}

absl::Status ServeHealth(const std::string& address, ServerHealth& health) {
  if (address == kOff) return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(const std::string bound, health.Serve(address));
  Inform("health on ", bound);
  return absl::OkStatus();
}

absl::Status ServeMetrics(const std::string& address, Metrics& metrics) {
  if (address == kOff) return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(const int port, metrics.Serve(address));
  Inform("metrics on http://", WithPort(address, port), "/metrics");
  return absl::OkStatus();
}

void LogSettings(const Flags& flags, const Engine& engine) {
  for (const DeviceInfo& device : engine.Devices()) {
    Inform("device ", device.name, ": ", device.model, " (", device.arch, ", ", device.processors,
           " processors, ", device.memory_bytes >> 20, " MiB)");
  }
  const CredentialFiles& files = flags.credentials;
  const char* tls = files.tls_client_ca.empty() ? "on" : "mutual";
  Log(LogLevel::kInfo, "settings",
      {{"tls", files.tls_cert.empty() ? kOff : tls},
       {"tokens", files.token_file.empty() ? kOff : "on"},
       {"grpc", GrpcVersion()},
       {"message_memory", flags.rpc.message_memory},
       {"max_message_bytes", int64_t{flags.rpc.max_message_bytes}}});
  if (files.tls_cert.empty() && !files.token_file.empty() && !IsLocal(flags.rpc.listen)) {
    Log(LogLevel::kWarn, "without --tls-cert, tokens and data cross the network unencrypted");
  }
  for (const std::string& address : {flags.rpc.listen, flags.health_listen}) {
    if (address == kOff) continue;
    if (const auto warning = OldGrpcWarning(GrpcVersion(), address)) Log(LogLevel::kWarn, *warning);
  }
}

void ServeUntilShutdown(RpcServer& server, ServerHealth& health, const Shutdown& shutdown) {
  const std::stop_callback on_failure(shutdown.failed(), [&] {
    health.Advance(ServerHealth::Phase::kFailed);  // Before any caller hears of it.
    server.Abort(shutdown.failure());
  });
  health.Advance(ServerHealth::Phase::kServing);
  Inform("listening on ", server.address());
  shutdown.WaitUntilBegun();
  health.Advance(ServerHealth::Phase::kDraining);
  server.Drain(shutdown.time_for_calls());
}

absl::Status Serve(Flags flags, Metrics& metrics, Shutdown& shutdown) {
  WF_RETURN_IF_ERROR(CheckExposure(flags));
  WF_ASSIGN_OR_RETURN(CredentialReader credentials, CredentialReader::Open(flags.credentials));
  PrepareProcess(flags.rpc);

  ServerHealth health(metrics);
  const std::stop_callback on_failure(shutdown.failed(),
                                      [&] { health.Advance(ServerHealth::Phase::kFailed); });
  WF_RETURN_IF_ERROR(Within("--health-listen", ServeHealth(flags.health_listen, health)));

  WF_ASSIGN_OR_RETURN(Devices devices,
                      Within("--device " + Quoted(flags.device), OpenDevices(flags, metrics)));
  flags.engine.make_compiler = MakeCompiler;
  flags.engine.on_fatal = [&shutdown](const absl::Status& failure) { shutdown.Fail(failure); };
  Engine engine(std::move(devices), metrics, flags.engine);
  LogSettings(flags, engine);
  WF_RETURN_IF_ERROR(Within("--metrics-listen", ServeMetrics(flags.metrics_listen, metrics)));
  const absl::Status loaded = engine.LoadPersistent(shutdown.begun());
  if (shutdown.begun().stop_requested()) return shutdown.failure();
  WF_RETURN_IF_ERROR(Within("--state-dir " + Quoted(flags.engine.state_dir), loaded));
  if (!flags.precompile.empty()) {
    WF_RETURN_IF_ERROR(Within("--precompile " + Quoted(flags.precompile),
                              Precompile(flags.precompile, engine, shutdown.begun())));
  }
  if (!shutdown.begun().stop_requested()) {
    WF_ASSIGN_OR_RETURN(const std::unique_ptr<RpcServer> server,
                        Within("--listen", RpcServer::Start(engine, metrics, health, flags.rpc,
                                                            credentials.in_force())));
    const CredentialReloader reloader(
        std::move(credentials), metrics,
        std::bind_front(&RpcServer::ReplaceCredentials, server.get()));
    ServeUntilShutdown(*server, health, shutdown);
  }
  return shutdown.failure();
}

int CopyState(const CopyFlags& copy) {
  const absl::StatusOr<disk::Copied> copied =
      disk::CopyStateFolder(copy.from, copy.to, copy.restoring);
  if (!copied.ok()) {
    Log(LogLevel::kError, copied.status().message());
    return kExitFailure;
  }
  for (const std::string& damage : copied->left_out) Log(LogLevel::kError, "left out " + damage);
  Log(LogLevel::kInfo, "copied the state",
      {{"tensors", copied->tensors}, {"bytes", copied->bytes}, {"to", copy.to}});
  return copied->left_out.empty() ? 0 : kExitFailure;
}

int Main(int argc, char** argv) {
  const std::variant<Flags, int> parsed = ParseFlags(argc, argv);
  if (const int* exit_code = std::get_if<int>(&parsed)) return *exit_code;
  const auto& flags = std::get<Flags>(parsed);

  std::signal(SIGPIPE, SIG_IGN);  // Losing the log's reader must not end the server.
  std::signal(SIGXFSZ, SIG_IGN);  // Nor must a limit on the size of files.
  CredentialReloader::BlockSignal();
  ConfigureLog(flags.log_level, flags.log_format);
  if (flags.copy) return CopyState(*flags.copy);
  Inform("warpfold-server ", flags.rpc.version);

  // Both last as long as the process. The metrics' HTTP server would take 2 s to stop.
  static Shutdown& shutdown = *new Shutdown(std::chrono::seconds(flags.shutdown_grace_seconds));
  static Metrics& metrics = *new Metrics;
  if (const absl::Status status = Serve(flags, metrics, shutdown); !status.ok()) {
    Log(LogLevel::kError, status.message());
    return kExitFailure;
  }
  Inform("stopped");
  return 0;
}

}  // namespace
}  // namespace warpfold

int main(int argc, char** argv) { return warpfold::Main(argc, argv); }
