#include "client/cli/commands.h"

#include <chrono>
#include <optional>
#include <vector>

#include "client/cli/files/file_system.h"
#include "client/cli/files/npy.h"
#include "client/cli/files/result_file.h"
#include "client/cli/inputs.h"
#include "client/cli/json_output.h"
#include "client/cli/request.h"
#include "client/cli/text_output.h"
#include "client/cli/usage.h"
#include "common/status.h"

namespace warpfold::cli {

absl::StatusOr<Commands> Commands::Connect(const ConnectionFlags& flags) {
  WF_ASSIGN_OR_RETURN(const std::optional<double> seconds, ParseTimeout(flags.timeout));
  WF_ASSIGN_OR_RETURN(Client client, Usage("--server", Client::Connect(flags.server)));
  CallOptions call;
  if (seconds) call.timeout = std::chrono::duration<double>(*seconds);
  return Commands(std::move(client), std::move(call));
}

absl::StatusOr<std::string> Commands::Reduce(const ReduceFlags& flags) const {
  WF_ASSIGN_OR_RETURN(const std::vector<Array> inputs, LoadInputs(flags.request));
  WF_ASSIGN_OR_RETURN(const ReduceSpec spec, BuildSpec(flags.request));
  std::vector<TensorView> views;
  std::vector<TensorType> types;
  for (const Array& input : inputs) {
    views.push_back(input.view());
    types.push_back({input.dtype, input.layout});
  }
  if (flags.output) WF_RETURN_IF_ERROR(CheckOutput(*flags.output, {types, spec}));

  WF_ASSIGN_OR_RETURN(const Reply reply, client_.Reduce(views, spec, call_));
  if (flags.output) WF_RETURN_IF_ERROR(WriteResults(*flags.output, reply.results));

  if (flags.json) return ToJson(reply, flags.output ? Values::kOmit : Values::kInclude);
  std::string text =
      flags.output ? SavedResultsToText(reply.results) : ResultsToText(reply.results);
  if (flags.report) absl::StrAppend(&text, "\n", ToText(reply.execution));
  return text;
}

absl::StatusOr<std::string> Commands::Explain(const ExplainFlags& flags) const {
  ExplainSpec spec{.arch = flags.arch, .compile = flags.compile};
  WF_ASSIGN_OR_RETURN(spec.listing, ParseListing(flags.listing));
  WF_ASSIGN_OR_RETURN(spec.inputs, LoadInputTypes(flags.request));
  WF_ASSIGN_OR_RETURN(spec.reduce, BuildSpec(flags.request));
  WF_ASSIGN_OR_RETURN(const Explanation explanation, client_.Explain(spec, call_));
  return flags.json ? ToJson(explanation) : ToText(explanation);
}

absl::StatusOr<std::string> Commands::Info(const InfoFlags& flags) const {
  WF_ASSIGN_OR_RETURN(const ServerInfo info, client_.Info(call_));
  return flags.json ? ToJson(info) : ToText(info);
}

absl::StatusOr<std::string> Commands::Health() const {
  WF_RETURN_IF_ERROR(client_.Health(call_));
  return "SERVING\n";
}

absl::StatusOr<ReduceSpec> Commands::BuildSpec(const RequestFlags& flags) const {
  return BuildReduceSpec(flags, [this] { return client_.Info(call_); });
}

absl::Status Commands::CheckOutput(const std::string& path, const ExplainSpec& spec) const {
  WF_RETURN_IF_ERROR(Usage("--output", CheckResultPath(path, spec.reduce.reductions.size())));
  WF_RETURN_IF_ERROR(Within("cannot write " + QuotedPath(path), CheckReplaceable(path)));
  WF_ASSIGN_OR_RETURN(const Explanation explanation, client_.Explain(spec, call_));
  for (const auto& [label, type] : explanation.results) {
    WF_RETURN_IF_ERROR(Usage("--output", NpyHeader(type.dtype, type.layout).status()));
  }
  return absl::OkStatus();
}

}  // namespace warpfold::cli
