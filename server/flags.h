// warpfold-server's command line and environment.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "absl/status/status.h"
#include "server/engine/options.h"
#include "server/log/log.h"
#include "server/rpc/auth/credentials.h"
#include "server/rpc/options.h"

namespace warpfold {

inline constexpr const char* kOff = "off";

// The subcommands `backup` and `restore`, which copy a state folder and serve nothing.
struct CopyFlags {
  std::string from;
  std::string to;
  bool restoring = false;
};

struct Flags {
  std::optional<CopyFlags> copy;
  RpcOptions rpc;
  CredentialFiles credentials;
  EngineOptions engine;
  std::string metrics_listen = "127.0.0.1:9464";
  std::string health_listen = kOff;
  bool allow_unauthenticated = false;
  bool allow_remote_monitoring = false;
  std::string device = "auto";
  int threads = 0;
  int streams = 8;
  std::string precompile;
  int shutdown_grace_seconds = 10;
  LogLevel log_level = LogLevel::kInfo;
  LogFormat log_format = LogFormat::kText;
};

// The flags, with the defaults that follow from the memory limit filled in. After it has printed
// the help, the version or a usage error, it gives the exit code instead.
std::variant<Flags, int> ParseFlags(int argc, char** argv);

// Refuses an address that other machines can reach, unless callers must authenticate there or a
// flag accepts the risk.
absl::Status CheckExposure(const Flags& flags);

}  // namespace warpfold
