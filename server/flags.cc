#include "server/flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "common/status.h"
#include "common/text.h"
#include "server/metrics/process_memory.h"
#include "server/rpc/net/address.h"

namespace warpfold {
namespace {

constexpr int kExitUsage = 2;
constexpr int64_t kLeastMessageMemory = 16 << 20;

// Declares flags, each of which is also a variable: --max-calls is WARPFOLD_MAX_CALLS.
class Declarer {
 public:
  Declarer(CLI::App& app, std::string group) : app_(app), group_(std::move(group)) {}

  template <typename T>
  CLI::Option* Value(const std::string& name, T& value, const char* help) const {
    return Finish(name, app_.add_option("--" + name, value, help))->capture_default_str();
  }

  void Switch(const std::string& name, bool& value, const char* help) const {
    Finish(name, app_.add_flag("--" + name, value, help));
  }

  // A script's unset variable must not quietly turn a protection off.
  void Text(const std::string& name, std::string& value, const char* help) const {
    Value(name, value, help)->check([](const std::string& text) {
      return text.empty() ? "it must not be empty" : "";
    });
  }

  void Size(const std::string& name, int64_t& bytes, const char* help) const {
    Value(name, bytes, help)
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true))
        ->check(CLI::Range(int64_t{0}, int64_t{1} << 58));
  }

  // CLI::Range would let NaN through.
  void Seconds(const std::string& name, double& seconds, const char* help) const {
    Value(name, seconds, help)->check([](const std::string& text) {
      double value = 0;
      const bool sound = absl::SimpleAtod(text, &value) && value >= 0.001 && value <= 1e9;
      return sound ? "" : "it must be from 0.001 to 1e9 seconds";
    });
  }

  // The first choice is the default.
  template <typename T>
  void Choice(const std::string& name, T& value,
              const std::vector<std::pair<std::string, T>>& choices, const char* help) const {
    const auto set = [&value, choices](const std::string& word) {
      value = std::ranges::find(choices, word, &std::pair<std::string, T>::first)->second;
    };
    Finish(name, app_.add_option_function<std::string>("--" + name, set, help))
        ->check(CLI::IsMember(choices))
        ->default_str(choices.front().first);
  }

 private:
  CLI::Option* Finish(const std::string& name, CLI::Option* option) const {
    const std::string variable = absl::StrReplaceAll(absl::AsciiStrToUpper(name), {{"-", "_"}});
    return option->envname("WARPFOLD_" + variable)->group(group_);
  }

  CLI::App& app_;
  const std::string group_;
};

void DeclareAccess(const Declarer& flag, Flags& flags) {
  flag.Value("listen", flags.rpc.listen,
             "host:port or unix:PATH for gRPC; port 0 picks a free one");
  flag.Value("metrics-listen", flags.metrics_listen, "host:port for /metrics, or off");
  flag.Value("health-listen", flags.health_listen, "A plaintext port with health alone, or off");
  flag.Text("tls-cert", flags.credentials.tls_cert, "The server's certificate chain, in PEM");
  flag.Text("tls-key", flags.credentials.tls_key, "Its private key, in PEM");
  flag.Text("tls-client-ca", flags.credentials.tls_client_ca,
            "Authorities, in PEM, one of which must have signed each caller's certificate");
  flag.Text("token-file", flags.credentials.token_file,
            "Bearer tokens, one a line: TOKEN, TOKEN full or TOKEN read-only");
  flag.Switch("allow-unauthenticated", flags.allow_unauthenticated,
              "Serves other machines without a token file or a client CA");
  flag.Switch("allow-remote-monitoring", flags.allow_remote_monitoring,
              "Serves the metrics and the health port to other machines");
  flag.Switch("allow-shared-memory", flags.engine.allow_shared_memory,
              "Lets callers have the server read POSIX shared memory");
  flag.Text("shared-memory-prefix", flags.engine.shared_memory_prefix,
            "What the names of those regions must start with");
  flag.Switch("allow-cuda-ipc", flags.engine.allow_cuda_ipc,
              "Lets callers on this host have the server read their GPU memory");
}

void DeclareDevices(const Declarer& flag, Flags& flags) {
  flag.Value("device", flags.device, "auto, cpu, cuda, or a list of GPUs such as cuda:0,1");
  flag.Value("threads", flags.threads, "Threads of the CPU device; 0 means one for each core")
      ->check(CLI::Range(0, 4096));
  flag.Value("streams", flags.streams, "CUDA streams for each GPU")->check(CLI::Range(1, 256));
  flag.Value("kernel-cache", flags.engine.kernel_cache_entries, "Compiled kernels to keep")
      ->check(CLI::Range(1, 1 << 20));
  flag.Value("precompile", flags.precompile, "File of Explain requests, in JSON, to compile first");
}

void DeclareLimits(const Declarer& flag, Flags& flags) {
  flag.Value("max-elements", flags.engine.max_elements, "Most elements that one request may visit")
      ->check(CLI::Range(int64_t{1}, int64_t{1} << 58));
  flag.Seconds("max-compute-seconds", flags.engine.max_compute_seconds,
               "Longest that one request may compute");
  flag.Value("max-compiles", flags.engine.max_compiles, "Most kernels waiting or compiling")
      ->check(CLI::Range(1, 1 << 16));
  flag.Value("max-calls", flags.rpc.max_calls,
             "Most calls at once, apart from GetInfo, Stat and List")
      ->check(CLI::Range(1, 1 << 16));
  flag.Value("max-message-bytes", flags.rpc.max_message_bytes,
             "Largest request or reply; by default at most 1/5 of --message-memory")
      ->check(CLI::Range(1, 1 << 30));
  flag.Size("message-memory", flags.engine.message_memory,
            "The budget for messages in flight; 0 means 1/8 of the memory limit");
  flag.Size("device-memory", flags.engine.device_memory,
            "Each device's share of its memory, as in 40GiB; 0 follows what is free");
  flag.Size("resident-bytes", flags.engine.resident_bytes,
            "Each device's budget for resident tensors; 0 means 3/4 of the share");
  flag.Size("working-bytes", flags.engine.working_bytes,
            "Each device's budget for states, results and copies; 0 means 1/4 of the share");
  flag.Size("registered-bytes", flags.engine.registered_bytes,
            "Most shared memory to pin for GPUs; 0 means 1/4 of the memory available, and 1 none");
  flag.Seconds("idle-timeout", flags.rpc.idle_timeout_seconds,
               "Seconds that a call waits for its caller to send or take a message");
  flag.Value("shutdown-grace", flags.shutdown_grace_seconds, "Seconds from SIGTERM to the end")
      ->check(CLI::Range(0, 86400));
}

void DeclareState(const Declarer& flag, Flags& flags) {
  flag.Text("state-dir", flags.engine.state_dir,
            "The folder for persistent tensors; without it nothing is written to disk");
}

// Both take the server's own --state-dir, so in its container they need only the other folder.
void DeclareCopies(CLI::App& app, Flags& flags, std::string& backup) {
  const auto declare = [&](const char* name, const char* help, const char* folder_help) {
    CLI::App* command = app.add_subcommand(name, help)->fallthrough();
    command->add_option("FOLDER", backup, folder_help)->required();
    return command->callback([&, name] {
      if (flags.engine.state_dir.empty()) throw CLI::ValidationError(name, "it needs --state-dir");
      if (backup.empty()) throw CLI::ValidationError("FOLDER", "it must not be empty");
      flags.copy = {flags.engine.state_dir, backup};
    });
  };
  declare("backup", "Copies --state-dir as it is at one moment, even while a server runs",
          "A new folder for the copy");
  declare("restore", "Checks a backup, and copies it into a new --state-dir", "The backup");
  app.require_subcommand(0, 1);
}

void DeclareLog(const Declarer& flag, Flags& flags) {
  flag.Choice("log-level", flags.log_level,
              {{"info", LogLevel::kInfo},
               {"debug", LogLevel::kDebug},
               {"warn", LogLevel::kWarn},
               {"error", LogLevel::kError}},
              "debug also logs each call that succeeds");
  flag.Choice("log-format", flags.log_format,
              {{"text", LogFormat::kText}, {"json", LogFormat::kJson}},
              "Lines with key=value fields, or a JSON object a line");
}

// CLI11 passes over a variable that is empty and, in later versions, one that is wrong. A
// protection would then be off without a word.
void CheckUnreadVariables(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    const std::string& name = option->get_envname();
    const char* value = name.empty() ? nullptr : std::getenv(name.c_str());
    if (value == nullptr || option->count() > 0) continue;
    if (*value == '\0') throw CLI::ValidationError(name, "it must not be empty");
    option->add_result(value)->run_callback();
  }
}

// The largest message must fit the budget. Whichever of the two was not given yields.
void SettleMessageLimits(bool size_given, Flags& flags) {
  int& largest = flags.rpc.max_message_bytes;
  int64_t& budget = flags.engine.message_memory;
  const int64_t least = std::max(kLeastMessageMemory, size_given ? kMessagesInBudget * largest : 0);
  if (budget == 0) budget = std::max(MemoryLimitBytes() / 8, least);
  if (budget < least) {
    throw CLI::ValidationError(
        "--message-memory", absl::StrCat("it must be at least 16MiB, and ", kMessagesInBudget,
                                         " times --max-message-bytes; that is ", least, " bytes"));
  }
  largest = static_cast<int>(std::min<int64_t>(largest, budget / kMessagesInBudget));
  flags.rpc.message_memory = budget;
  flags.engine.max_result_bytes = largest;
}

absl::Status CheckMonitoring(const char* flag, const std::string& address, bool local) {
  if (address == kOff || local) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(flag, " ", Quoted(address), " is not a loopback host:port, and anyone who can ",
                   "reach it can read it: pass --allow-remote-monitoring to accept that"));
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, char** argv) {
  Flags flags = {.rpc = {.version = WARPFOLD_VERSION}};
  CLI::App app("Reduces tensors over gRPC, on CUDA GPUs or the CPU.", "warpfold-server");
  app.set_version_flag("--version", "warpfold-server " WARPFOLD_VERSION);
  DeclareAccess({app, "Access"}, flags);
  DeclareDevices({app, "Devices"}, flags);
  DeclareLimits({app, "Limits"}, flags);
  DeclareState({app, "State"}, flags);
  DeclareLog({app, "Log"}, flags);
  std::string backup;
  DeclareCopies(app, flags, backup);
  try {
    app.parse(argc, argv);
    CheckUnreadVariables(app);
    if (app.got_subcommand("restore"))
      flags.copy = {backup, flags.engine.state_dir, /*restoring=*/true};
    SettleMessageLimits(app.count("--max-message-bytes") > 0, flags);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUsage;
  }
  return flags;
}

absl::Status CheckExposure(const Flags& flags) {
  const std::string listen = "--listen " + Quoted(flags.rpc.listen);
  WF_RETURN_IF_ERROR(Within(listen, CheckAddressForm(flags.rpc.listen)));
  if (flags.allow_unauthenticated) return absl::OkStatus();
  if (!IsLocal(flags.rpc.listen) && flags.credentials.token_file.empty() &&
      flags.credentials.tls_client_ca.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        listen, " is not a loopback address, and anyone who can reach it could read and change ",
        "every tensor: give --token-file or --tls-client-ca, or pass --allow-unauthenticated"));
  }
  if (flags.allow_remote_monitoring) return absl::OkStatus();
  WF_RETURN_IF_ERROR(
      CheckMonitoring("--metrics-listen", flags.metrics_listen, IsLoopback(flags.metrics_listen)));
  return CheckMonitoring("--health-listen", flags.health_listen, IsLocal(flags.health_listen));
}

}  // namespace warpfold
