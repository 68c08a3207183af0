// The subcommands. Each returns all that goes to standard output, so a failure prints nothing
// there. They print warnings on standard error.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/flags.h"
#include "client/cli/inputs/inputs.h"
#include "client/cpp/client.h"

namespace warpfold::cli {

// For a subcommand whose --check can fail after it has something to print.
struct Output {
  explicit Output(std::string printed, absl::Status outcome = {})
      : text(std::move(printed)), check(std::move(outcome)) {}

  std::string text;
  absl::Status check;
};

class Commands {
 public:
  static absl::StatusOr<Commands> Connect(const ConnectionFlags& flags, ClientOptions options);

  absl::StatusOr<std::string> Run(const ReduceFlags& flags) const;
  absl::StatusOr<std::string> Run(const ExplainFlags& flags) const;
  absl::StatusOr<Output> Run(const InspectFlags& flags) const;
  absl::StatusOr<Output> Run(const DiffFlags& flags) const;
  absl::StatusOr<std::string> Run(const SearchFlags& flags) const;
  absl::StatusOr<std::string> Run(const TakeFlags& flags) const;
  absl::StatusOr<std::string> Run(const RunningFlags& flags) const;
  absl::StatusOr<std::string> Run(const PutFlags& flags) const;
  absl::StatusOr<std::string> Run(const GetFlags& flags) const;
  absl::StatusOr<std::string> Run(const ListFlags& flags) const;
  absl::StatusOr<std::string> Run(const StatFlags& flags) const;
  absl::StatusOr<std::string> Run(const RemoveFlags& flags) const;
  absl::StatusOr<std::string> Run(const RegionsFlags& flags) const;
  absl::StatusOr<std::string> Run(const BenchFlags& flags) const;
  absl::StatusOr<std::string> Run(const InfoFlags& flags) const;
  absl::StatusOr<std::string> Run(const HealthFlags& flags) const;

 private:
  Commands(Client client, CallOptions call) : client_(std::move(client)), call_(std::move(call)) {}

  absl::StatusOr<ReduceSpec> BuildSpec(const RequestFlags& flags) const;
  absl::StatusOr<std::optional<Then>> BuildThen(const RequestFlags& flags) const;

  // Sends the request, unless its results could not be saved at `output`.
  absl::StatusOr<Reply> Send(const ReduceRequest& request, const Outgoing& outgoing,
                             const FlagText& output) const;

  Lookup StatByName() const;

  absl::Status Download(const ResidentView& tensor, const Sink& sink) const;

  Client client_;
  CallOptions call_;
};

}  // namespace warpfold::cli
