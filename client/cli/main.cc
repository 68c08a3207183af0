// warpfold, the command-line client: its output streams and its exit status.

#include <cstdio>
#include <cstdlib>
#include <new>
#include <string>
#include <variant>

#include "client/cli/command_line.h"
#include "client/cli/commands.h"
#include "client/cli/files/file_system.h"
#include "client/cli/output/table.h"
#include "client/cli/usage.h"
#include "common/status.h"

namespace warpfold::cli {
namespace {

constexpr int kExitUsage = 2;

int Fail(const std::string& message, int exit_status) {
  std::fprintf(stderr, "warpfold: %s\n", OneLine(message).c_str());
  return exit_status;
}

// The failure's message. Adds the request's id for failures of which the server's log may say more.
std::string Describe(const absl::Status& failure) {
  const std::string id = RequestId(failure);
  const bool logged =
      absl::IsInternal(failure) || absl::IsUnknown(failure) || absl::IsUnauthenticated(failure);
  if (id.empty() || !logged) return std::string(failure.message());
  return absl::StrCat(failure.message(), " (request ", id, ")");
}

absl::Status Print(const std::string& text) {
  const bool written = std::fwrite(text.data(), 1, text.size(), stdout) == text.size();
  if (written && std::fflush(stdout) == 0) return absl::OkStatus();
  return Within("cannot write to standard output", SystemError());
}

absl::Status Run(CommandLine line) {
  ClientOptions options;
  // They would hide failures as latency.
  if (std::holds_alternative<BenchFlags>(line.command)) options.retries = 0;
  // Health needs no token, and its port may lack the TLS that would protect one.
  if (std::holds_alternative<HealthFlags>(line.command)) line.connection.token_file.clear();
  WF_ASSIGN_OR_RETURN(const Commands commands, Commands::Connect(line.connection, options));
  const auto run = [&](const auto& flags) { return absl::StatusOr<Output>(commands.Run(flags)); };
  WF_ASSIGN_OR_RETURN(const Output output, std::visit(run, line.command));
  WF_RETURN_IF_ERROR(Print(output.text));
  return output.check;
}

int Main(int argc, char** argv) {
  // A failure must print one line, and gRPC would also log each failed handshake.
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);

  const absl::StatusOr<std::optional<CommandLine>> line = ParseCommandLine(argc, argv);
  if (!line.ok()) return Fail(Describe(line.status()), kExitUsage);
  const absl::Status status = line->has_value() ? Run(**line) : absl::OkStatus();
  if (status.ok()) return EXIT_SUCCESS;
  return Fail(Describe(status), IsUsage(status) ? kExitUsage : EXIT_FAILURE);
}

}  // namespace
}  // namespace warpfold::cli

int main(int argc, char** argv) {
  try {
    return warpfold::cli::Main(argc, argv);
  } catch (const std::bad_alloc&) {
    return warpfold::cli::Fail("out of memory", EXIT_FAILURE);
  }
}
