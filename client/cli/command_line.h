// From the program's arguments and environment to the flags of one subcommand.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "client/cli/flags.h"

namespace warpfold::cli {

struct CommandLine {
  ConnectionFlags connection;
  Command command;
};

// Gives nothing if it has printed the help or the version. Any error is one of usage.
absl::StatusOr<std::optional<CommandLine>> ParseCommandLine(int argc, char** argv);

}  // namespace warpfold::cli
