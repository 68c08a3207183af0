// warpfold-server: flags and wiring.

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status.h"
#include "common/text.h"
#include "server/cpu/cpu_compiler.h"
#include "server/cpu/cpu_device.h"
#include "server/device/device.h"
#include "server/engine/engine.h"
#include "server/metrics/metrics.h"
#include "server/rpc/precompile.h"
#include "server/rpc/rpc_server.h"

#ifdef WARPFOLD_HAVE_CUDA
#include "server/cuda/cuda_compiler.h"
#include "server/cuda/cuda_device.h"
#endif

namespace warpfold {
namespace {

using Devices = std::vector<std::unique_ptr<Device>>;

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;

struct Flags {
  RpcOptions rpc = {.version = WARPFOLD_VERSION};
  EngineOptions engine;
  std::string metrics_listen = "127.0.0.1:9464";
  std::string device = "auto";
  int threads = 0;
  int streams = 8;
  std::string precompile;
  std::string log_level = "info";
};

void DeclareFlags(CLI::App& app, Flags& flags) {
  const auto flag = [&](const std::string& name, auto& value, const char* help) {
    const std::string variable = absl::StrReplaceAll(absl::AsciiStrToUpper(name), {{"-", "_"}});
    return app.add_option("--" + name, value, help)
        ->envname("WARPFOLD_" + variable)
        ->capture_default_str();
  };
  flag("listen", flags.rpc.listen, "host:port or unix:PATH for gRPC; port 0 picks a free one");
  flag("metrics-listen", flags.metrics_listen, "host:port for /metrics, or off");
  flag("device", flags.device, "auto, cpu, cuda, or a list of GPUs such as cuda:0,1");
  flag("threads", flags.threads, "Threads of the CPU device; 0 means one for each core")
      ->check(CLI::Range(0, 4096));
  flag("streams", flags.streams, "CUDA streams for each GPU")->check(CLI::Range(1, 256));
  flag("kernel-cache", flags.engine.kernel_cache_entries, "Compiled kernels to keep")
      ->check(CLI::Range(1, 1 << 20));
  flag("max-elements", flags.engine.max_elements, "Most elements that one request may visit")
      ->check(CLI::Range(int64_t{1}, int64_t{1} << 58));
  flag("max-message-bytes", flags.rpc.max_message_bytes, "Largest request or reply")
      ->check(CLI::Range(1, 1 << 30));
  flag("max-calls", flags.rpc.max_calls, "Most calls at once, apart from GetInfo, Stat and List")
      ->check(CLI::Range(1, 1 << 16));
  const auto size_flag = [&](const std::string& name, int64_t& bytes, const char* help) {
    flag(name, bytes, help)
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true))
        ->check(CLI::Range(int64_t{0}, int64_t{1} << 58));
  };
  size_flag("device-memory", flags.engine.device_memory,
            "Each device's share of its memory, as in 40GiB; 0 follows what is free");
  size_flag("resident-bytes", flags.engine.resident_bytes,
            "Each device's budget for resident tensors; 0 means 3/4 of the share");
  size_flag("working-bytes", flags.engine.working_bytes,
            "Each device's budget for states, results and copies; 0 means 1/4 of the share");
  app.add_flag("--allow-shared-memory", flags.engine.allow_shared_memory,
               "Lets callers have the server read POSIX shared memory")
      ->envname("WARPFOLD_ALLOW_SHARED_MEMORY");
  flag("shared-memory-prefix", flags.engine.shared_memory_prefix,
       "What the names of those regions must start with")
      ->check(
          [](const std::string& prefix) { return prefix.empty() ? "it must not be empty" : ""; });
  flag("precompile", flags.precompile, "File of Explain requests, in JSON, to compile first");
  flag("shutdown-grace", flags.rpc.shutdown_grace_seconds, "Seconds for open calls after SIGTERM")
      ->check(CLI::Range(0, 86400));
  flag("log-level", flags.log_level, "debug also logs each call that succeeds")
      ->check(CLI::IsMember({"debug", "info", "warn", "error"}));
  app.set_version_flag("--version", "warpfold-server " WARPFOLD_VERSION);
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
      spdlog::info("--device auto: using CUDA, because the driver has a GPU");
      return gpus;
    }
    spdlog::info("--device auto: using the CPU, because {}", std::string(gpus.status().message()));
  } else if (flags.device != "cpu") {
    WF_ASSIGN_OR_RETURN(const std::vector<int> ordinals, ParseOrdinals(flags.device));
    return OpenGpus(ordinals, flags.streams);
  }
  Devices cpu(1);
  WF_ASSIGN_OR_RETURN(cpu[0], OpenCpuDevice(flags.threads));
  return cpu;
}

// Holds SIGTERM and SIGINT for the main thread to ask for. Must be made before any other thread,
// so that they all inherit the mask.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGTERM);
    sigaddset(&signals_, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  bool Pending() const {
    sigset_t pending;
    sigpending(&pending);
    sigandset(&pending, &pending, &signals_);
    return sigisemptyset(&pending) == 0;
  }

  // Returns the first signal's name. A second signal then ends the process at once.
  const char* Wait() const {
    int number = 0;
    sigwait(&signals_, &number);
    pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
    return number == SIGINT ? "SIGINT" : "SIGTERM";
  }

 private:
  sigset_t signals_;
};

absl::Status Precompile(const std::string& path, Engine& engine, const StopSignals& signals) {
  WF_ASSIGN_OR_RETURN(const std::vector<ExplainSpec> specs, ReadPrecompileFile(path));
  for (size_t k = 0; k < specs.size() && !signals.Pending(); ++k) {
    const std::string entry = absl::StrCat("entry ", k + 1);
    WF_ASSIGN_OR_RETURN(const Explanation explanation, Within(entry, engine.Explain(specs[k])));
    if (explanation.compiled) {
      spdlog::info("precompiled {}: {}", entry, explanation.kernel);
    } else {
      spdlog::warn("--precompile: {} has empty results, and so no kernel", entry);
    }
  }
  return absl::OkStatus();
}

absl::Status ServeMetrics(const std::string& address, Metrics& metrics) {
  if (address == "off") return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(const int port, metrics.Serve(address));
  spdlog::info("metrics on http://{}:{}/metrics", address.substr(0, address.rfind(':')), port);
  return absl::OkStatus();
}

absl::Status Serve(Flags flags) {
  const StopSignals signals;
  spdlog::info("warpfold-server {}", flags.rpc.version);

  Metrics metrics;
  WF_ASSIGN_OR_RETURN(Devices devices,
                      Within("--device " + Quoted(flags.device), OpenDevices(flags)));
  flags.engine.max_result_bytes = flags.rpc.max_message_bytes;
  flags.engine.make_compiler = MakeCompiler;
  Engine engine(std::move(devices), metrics, flags.engine);
  for (const DeviceInfo& device : engine.Devices()) {
    spdlog::info("device {}: {} ({}, {} processors, {} MiB)", device.name, device.model,
                 device.arch, device.processors, device.memory_bytes >> 20);
  }
  WF_RETURN_IF_ERROR(Within("--metrics-listen", ServeMetrics(flags.metrics_listen, metrics)));
  if (!flags.precompile.empty()) {
    WF_RETURN_IF_ERROR(Within("--precompile " + Quoted(flags.precompile),
                              Precompile(flags.precompile, engine, signals)));
  }
  if (signals.Pending()) return absl::OkStatus();

  WF_ASSIGN_OR_RETURN(const std::unique_ptr<RpcServer> server,
                      Within("--listen", RpcServer::Start(engine, metrics, flags.rpc)));
  spdlog::info("listening on {}", server->address());
  spdlog::info("{}: shutting down", signals.Wait());
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Reduces tensors over gRPC, on CUDA GPUs or the CPU.", "warpfold-server");
  DeclareFlags(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }

  std::signal(SIGPIPE, SIG_IGN);  // Losing the log's reader must not end the server.
  spdlog::set_default_logger(spdlog::stderr_color_mt("warpfold"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %v", spdlog::pattern_time_type::utc);
  spdlog::set_level(spdlog::level::from_str(flags.log_level));

  if (const absl::Status status = Serve(std::move(flags)); !status.ok()) {
    spdlog::error("{}", std::string(status.message()));
    return kExitFailure;
  }
  spdlog::info("stopped");
  return 0;
}

}  // namespace
}  // namespace warpfold

int main(int argc, char** argv) { return warpfold::Main(argc, argv); }
