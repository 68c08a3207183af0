// warpfold-server: wiring.

#include <algorithm>
#include <csignal>
#include <memory>
#include <stop_token>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status.h"
#include "common/text.h"
#include "server/cpu/cpu_compiler.h"
#include "server/cpu/cpu_device.h"
#include "server/device/device.h"
#include "server/engine/engine.h"
#include "server/flags.h"
#include "server/log/log.h"
#include "server/metrics/metrics.h"
#include "server/rpc/net/address.h"
#include "server/rpc/net/health.h"
#include "server/rpc/net/process.h"
#include "server/rpc/precompile.h"
#include "server/rpc/rpc_server.h"
#include "server/shutdown.h"

#ifdef WARPFOLD_HAVE_CUDA
#include "server/cuda/cuda_compiler.h"
#include "server/cuda/cuda_device.h"
#endif

namespace warpfold {
namespace {

using Devices = std::vector<std::unique_ptr<Device>>;

template <typename... Pieces>
void Inform(const Pieces&... pieces) {
  Log(LogLevel::kInfo, absl::StrCat(pieces...));
}

#ifdef WARPFOLD_HAVE_CUDA
absl::StatusOr<Devices> OpenGpus(const std::vector<int>& ordinals, int streams) {
  return OpenCudaDevices({.ordinals = ordinals, .streams = streams});
}
#else
absl::Status NoCuda() {
  return absl::FailedPreconditionError("this server was built without the CUDA Toolkit");
}
absl::StatusOr<Devices> OpenGpus(const std::vector<int>&, int) { return NoCuda(); }
absl::StatusOr<std::unique_ptr<Compiler>> MakeCudaCompiler(const std::string& arch) {
  return Within(absl::StrCat("arch ", Quoted(arch)), NoCuda());
}
#endif

absl::StatusOr<std::unique_ptr<Compiler>> MakeCompiler(const std::string& arch) {
  return arch == "cpu" ? MakeCpuCompiler() : MakeCudaCompiler(arch);
}

// The GPUs that "cuda:0,1" names. "cuda" gives an empty list, which means all of them.
absl::StatusOr<std::vector<int>> ParseOrdinals(absl::string_view device) {
  std::vector<int> ordinals;
  if (device == "cuda") return ordinals;
  absl::Status malformed = Invalid("it must be auto, cpu, cuda, or a list such as cuda:0,1");
  if (!absl::ConsumePrefix(&device, "cuda:")) return malformed;
  for (const absl::string_view entry : absl::StrSplit(device, ',')) {
    int ordinal = 0;
    if (!absl::SimpleAtoi(entry, &ordinal) || ordinal < 0) return malformed;
    if (std::ranges::count(ordinals, ordinal) > 0) return Invalid("GPU ", ordinal, " is repeated");
    ordinals.push_back(ordinal);
  }
  return ordinals;
}

absl::StatusOr<Devices> OpenDevices(const Flags& flags) {
  if (flags.device == "auto") {
    absl::StatusOr<Devices> gpus = OpenGpus({}, flags.streams);
    if (gpus.ok()) {
      Inform("--device auto: using CUDA, because the driver has a GPU");
      return gpus;
    }
    Inform("--device auto: using the CPU, because ", gpus.status().message());
  } else if (flags.device != "cpu") {
    WF_ASSIGN_OR_RETURN(const std::vector<int> ordinals, ParseOrdinals(flags.device));
    return OpenGpus(ordinals, flags.streams);
  }
  Devices cpu(1);
  WF_ASSIGN_OR_RETURN(cpu[0], OpenCpuDevice(flags.threads));
  return cpu;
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
       {"message_memory", flags.rpc.message_memory},
       {"max_message_bytes", int64_t{flags.rpc.max_message_bytes}}});
  if (files.tls_cert.empty() && !files.token_file.empty() && !IsLocal(flags.rpc.listen)) {
    Log(LogLevel::kWarn, "without --tls-cert, tokens and data cross the network unencrypted");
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
  WF_ASSIGN_OR_RETURN(const Credentials credentials, Credentials::Load(flags.credentials));
  PrepareProcess(flags.rpc);

  ServerHealth health(metrics);
  const std::stop_callback on_failure(shutdown.failed(),
                                      [&] { health.Advance(ServerHealth::Phase::kFailed); });
  WF_RETURN_IF_ERROR(Within("--health-listen", ServeHealth(flags.health_listen, health)));

  WF_ASSIGN_OR_RETURN(Devices devices,
                      Within("--device " + Quoted(flags.device), OpenDevices(flags)));
  flags.engine.make_compiler = MakeCompiler;
  flags.engine.on_fatal = [&shutdown](const absl::Status& failure) { shutdown.Fail(failure); };
  Engine engine(std::move(devices), metrics, flags.engine);
  LogSettings(flags, engine);
  WF_RETURN_IF_ERROR(Within("--metrics-listen", ServeMetrics(flags.metrics_listen, metrics)));
  if (!flags.precompile.empty()) {
    WF_RETURN_IF_ERROR(Within("--precompile " + Quoted(flags.precompile),
                              Precompile(flags.precompile, engine, shutdown.begun())));
  }
  if (!shutdown.begun().stop_requested()) {
    WF_ASSIGN_OR_RETURN(
        const std::unique_ptr<RpcServer> server,
        Within("--listen", RpcServer::Start(engine, metrics, health, flags.rpc, credentials)));
    ServeUntilShutdown(*server, health, shutdown);
  }
  return shutdown.failure();
}

int Main(int argc, char** argv) {
  const std::variant<Flags, int> parsed = ParseFlags(argc, argv);
  if (const int* exit_code = std::get_if<int>(&parsed)) return *exit_code;
  const auto& flags = std::get<Flags>(parsed);

  std::signal(SIGPIPE, SIG_IGN);  // Losing the log's reader must not end the server.
  ConfigureLog(flags.log_level, flags.log_format);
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
