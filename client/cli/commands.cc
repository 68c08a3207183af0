#include "client/cli/commands.h"

#include <chrono>
#include <cstdio>
#include <optional>
#include <vector>

#include "client/cli/bench/bench.h"
#include "client/cli/files/file_system.h"
#include "client/cli/files/result_file.h"
#include "client/cli/files/spool.h"
#include "client/cli/files/widening.h"
#include "client/cli/output/array_text.h"
#include "client/cli/output/json_output.h"
#include "client/cli/output/progress_line.h"
#include "client/cli/output/table.h"
#include "client/cli/output/text_output.h"
#include "client/cli/request/destinations.h"
#include "client/cli/request/flag_values.h"
#include "client/cli/request/grouping.h"
#include "client/cli/request/quantiles.h"
#include "client/cli/request/request.h"
#include "client/cli/request/rounding.h"
#include "client/cli/usage.h"
#include "client/cpp/running.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::cli {
namespace {

std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Finds out, before any data is sent or changed, whether the results could be saved at `path`.
absl::Status CheckOutput(const std::string& path, const ReduceRequest& request) {
  WF_RETURN_IF_ERROR(Usage("--output", CheckResultPath(path, request.result_count())));
  return Within("cannot write " + QuotedPath(path), CheckReplaceable(path));
}

// Saves the results if there is an `output`, and gives the text to print.
absl::StatusOr<std::string> Present(Reply& reply, const FlagText& output, bool json) {
  if (output) {
    for (Result& result : reply.results) WidenForNumPy(result.tensor);
    WF_RETURN_IF_ERROR(WriteResults(*output, reply.results));
  }
  if (json) return ToJson(reply, output ? Values::kOmit : Values::kInclude);
  return output ? SavedResultsToText(reply.results) : ResultsToText(reply.results);
}

// Each of the --tls flags turns TLS on.
std::optional<TlsOptions> TlsOf(const ConnectionFlags& flags) {
  if (!flags.tls && flags.tls_ca.empty() && flags.tls_client_cert.empty() &&
      flags.tls_server_name.empty()) {
    return std::nullopt;
  }
  return TlsOptions{flags.tls_ca, flags.tls_client_cert, flags.tls_client_key,
                    flags.tls_server_name};
}

}  // namespace

absl::StatusOr<Commands> Commands::Connect(const ConnectionFlags& flags, ClientOptions options) {
  std::optional<double> seconds;
  WF_RETURN_IF_ERROR(ParseFlag("--timeout", flags.timeout, ParseSeconds, seconds));
  options.token_file = flags.token_file;
  options.tls = TlsOf(flags);
  absl::StatusOr<Client> client = Client::Connect(flags.server, std::move(options));
  // Any other error is a file's, and names it.
  if (absl::IsInvalidArgument(client.status())) return Usage("--server", client.status());
  WF_RETURN_IF_ERROR(client.status());
  CallOptions call;
  if (seconds) call.timeout = std::chrono::duration<double>(*seconds);
  return Commands(*std::move(client), std::move(call));
}

absl::StatusOr<std::string> Commands::Run(const ReduceFlags& flags) const {
  WF_RETURN_IF_ERROR(CheckReduceFlags(flags));
  WF_ASSIGN_OR_RETURN(const auto inputs, LoadInputs(flags.request.input, StatByName()));
  WF_ASSIGN_OR_RETURN(const auto states, LoadStates(flags.merge));
  WF_ASSIGN_OR_RETURN(const auto grouping, LoadGrouping(flags.request, StatByName()));
  ReduceRequest request;
  WF_ASSIGN_OR_RETURN(request.spec, BuildSpec(flags.request));
  WF_ASSIGN_OR_RETURN(request.then, BuildThen(flags.request));
  WF_ASSIGN_OR_RETURN(const std::vector<double> shares, ParseShares(flags, request.last_spec()));
  WF_RETURN_IF_ERROR(AddDestinations(flags, StatByName(), request));
  Outgoing outgoing;
  for (const Input& input : inputs) request.inputs.push_back(outgoing.Add(input));
  for (const Input& state : states) request.states.push_back(outgoing.Add(state));
  if (grouping) grouping->AddTo(request, outgoing);

  WF_ASSIGN_OR_RETURN(Reply reply, Send(request, outgoing, flags.output));
  AddRoundingWarnings(flags, inputs, request.last_spec(), reply);
  PrintWarnings(reply.warnings);
  if (flags.quantiles)
    WF_RETURN_IF_ERROR(ReplaceHistograms(request.last_spec(), shares, reply.results));
  WF_ASSIGN_OR_RETURN(std::string text, Present(reply, flags.output, flags.json));
  if (flags.report && !flags.json) absl::StrAppend(&text, "\n", ToText(reply.execution));
  return text;
}

absl::StatusOr<std::string> Commands::Run(const SearchFlags& flags) const {
  SearchOptions options = {.fast = flags.fast};
  WF_RETURN_IF_ERROR(ParseFlag("--k", flags.k, ParseExtent, options.k));
  WF_RETURN_IF_ERROR(ParseFlag("--metric", flags.metric, ParseMetric, options.metric));
  WF_ASSIGN_OR_RETURN(auto inputs, LoadInputs(flags.input, StatByName()));
  if (flags.mask) {
    WF_ASSIGN_OR_RETURN(inputs.emplace_back(), LoadFlagInput("--mask", *flags.mask, StatByName()));
  }
  Outgoing outgoing;
  std::vector<TypedOperand> typed;
  typed.reserve(inputs.size());
  for (const Input& input : inputs) {
    typed.emplace_back(outgoing.Add(input), TensorType{input.array.dtype, input.array.layout});
  }
  if (flags.mask) options.mask = typed.back();
  WF_ASSIGN_OR_RETURN(const ReduceRequest request, SearchRequest(typed[0], typed[1], options));
  WF_ASSIGN_OR_RETURN(Reply reply, Send(request, outgoing, flags.output));
  return Present(reply, flags.output, flags.json);
}

absl::StatusOr<std::string> Commands::Run(const TakeFlags& flags) const {
  WF_RETURN_IF_ERROR(Refuse({{"--store", flags.store && flags.output}},
                            "rows go to the server or to --output, not both"));
  WF_RETURN_IF_ERROR(Refuse({{"--persist", flags.persist && !flags.store}}, "it needs --store"));
  WF_ASSIGN_OR_RETURN(const auto inputs, LoadInputs(flags.input, StatByName()));
  WF_ASSIGN_OR_RETURN(const Input indices, LoadKeys("INDICES", flags.indices, StatByName()));
  Outgoing outgoing;
  const Operand rows = outgoing.Add(inputs.front());
  ReduceRequest request = TakeRequest(rows, outgoing.Add(indices));
  if (flags.store) {
    request.destinations.emplace_back(StoreAs(ResidentName(*flags.store))).persist = flags.persist;
  }
  WF_ASSIGN_OR_RETURN(Reply reply, Send(request, outgoing, flags.output));
  return Present(reply, flags.output, flags.json);
}

absl::StatusOr<std::string> Commands::Run(const ExplainFlags& flags) const {
  ExplainSpec spec{.arch = flags.arch,
                   .compile = flags.compile,
                   .partial = flags.partial,
                   .states = static_cast<int>(flags.merge.size()),
                   .running = flags.running.has_value(),
                   .streamed = flags.streamed};
  WF_ASSIGN_OR_RETURN(spec.listing, ParseListing(flags.listing));
  WF_ASSIGN_OR_RETURN(spec.inputs, LoadInputTypes(flags.request.input, StatByName()));
  WF_RETURN_IF_ERROR(AddGroupingTypes(flags.request, StatByName(), spec));
  WF_ASSIGN_OR_RETURN(spec.reduce, BuildSpec(flags.request));
  WF_ASSIGN_OR_RETURN(spec.then, BuildThen(flags.request));
  WF_ASSIGN_OR_RETURN(Explanation explanation, client_.Explain(spec, call_));
  AddRoundingWarnings(flags.request, spec, explanation);
  PrintWarnings(explanation.warnings);
  return flags.json ? ToJson(explanation) : ToText(explanation);
}

absl::StatusOr<std::string> Commands::Run(const RunningFlags& flags) const {
  RunningState running = {.name = ResidentName(flags.name), .reset = flags.reset};
  WF_RETURN_IF_ERROR(ParseFlag("--if-id", flags.if_id, ParseId, running.id));
  WF_RETURN_IF_ERROR(ParseFlag("--if-version", flags.if_version, ParseVersion, running.if_version));
  WF_RETURN_IF_ERROR(CheckFlagsOfX(flags.request.input));
  WF_ASSIGN_OR_RETURN(const auto inputs, LoadInputs(flags.request.input, StatByName()));
  WF_ASSIGN_OR_RETURN(const auto grouping, LoadGrouping(flags.request, StatByName()));
  WF_ASSIGN_OR_RETURN(const Running state, Running::Find(client_, running.name, {}, call_));
  if (running.id != 0 && running.id != state.id()) {
    return absl::NotFoundError(absl::StrCat("running state ", Quoted(running.name), " with id ",
                                            running.id, " was lost, and another has its name"));
  }
  ReduceRequest request = {
      .spec = state.spec().spec, .running = running, .then = state.spec().then};
  Outgoing outgoing;
  for (const Input& input : inputs) request.inputs.push_back(outgoing.Add(input));
  if (grouping) grouping->AddTo(request, outgoing);

  if (flags.output) WF_RETURN_IF_ERROR(CheckOutput(*flags.output, request));
  WF_ASSIGN_OR_RETURN(Reply reply, state.Reduce(std::move(request), outgoing.sources(),
                                                ProgressLine().Watch(call_)));
  PrintWarnings(reply.warnings);
  return Present(reply, flags.output, flags.json);
}

absl::StatusOr<std::string> Commands::Run(const GetFlags& flags) const {
  if (flags.output) WF_RETURN_IF_ERROR(Usage("--output", CheckDownloadPath(*flags.output)));
  WF_ASSIGN_OR_RETURN(const ResidentView view,
                      ResolveView(flags.name, "--view", flags.view, StatByName()));
  TensorInfo info;
  Shape shape;
  const auto note = [&](const TensorInfo& tensor, const Shape& view_shape) {
    info = tensor;
    shape = view_shape;
    return absl::OkStatus();
  };

  if (!flags.output) {
    Spool spool;
    WF_RETURN_IF_ERROR(
        Download(view, {note, [&](auto bytes) { return spool.Append(AsText(bytes)); }}));
    WF_ASSIGN_OR_RETURN(SharedBytes bytes, std::move(spool).Finish());
    const Array array = {info.dtype, {shape}, std::move(bytes)};
    const TensorView values = array.view();
    return flags.json ? ToJson(info, info.dtype, shape, &values) : FormatArray(values) + "\n";
  }

  // Only the file's own errors name the file.
  const std::string context = "cannot write " + QuotedPath(*flags.output);
  WF_RETURN_IF_ERROR(Within(context, CheckReplaceable(*flags.output)));
  absl::Status download;
  std::optional<Widener> widener;
  const absl::Status saved = ReplaceContents(*flags.output, [&](std::FILE* file) {
    const auto begin = [&](const TensorInfo& tensor, const Shape& view_shape) -> absl::Status {
      WF_RETURN_IF_ERROR(note(tensor, view_shape));
      WF_ASSIGN_OR_RETURN(const std::string header,
                          Usage("--output", DownloadHeader(*flags.output, info, shape)));
      if (DownloadType(*flags.output, info.dtype) != info.dtype) widener.emplace(info.dtype);
      return Within(context, Write(file, header));
    };
    const auto write = [&](std::span<const std::byte> bytes) {
      return Within(context, widener ? Write(file, widener->Widen(AsText(bytes)))
                                     : Write(file, AsText(bytes)));
    };
    return download = Download(view, {begin, write});
  });
  WF_RETURN_IF_ERROR(download);
  WF_RETURN_IF_ERROR(Within(context, saved));
  const DType dtype = DownloadType(*flags.output, info.dtype);
  if (flags.json) return ToJson(info, dtype, shape, nullptr);
  return absl::StrCat(OneLine(info.name), ": ", FormatType(dtype, shape), "\n");
}

absl::StatusOr<std::string> Commands::Run(const ListFlags& flags) const {
  WF_ASSIGN_OR_RETURN(const auto tensors, client_.List(ResidentName(flags.prefix), call_));
  return flags.json ? ToJson(tensors) : ToText(tensors);
}

absl::StatusOr<std::string> Commands::Run(const StatFlags& flags) const {
  WF_ASSIGN_OR_RETURN(const TensorInfo tensor, client_.Stat(ResidentName(flags.name), call_));
  return flags.json ? ToJson(tensor) : DetailsToText(tensor);
}

absl::StatusOr<std::string> Commands::Run(const RemoveFlags& flags) const {
  std::optional<uint64_t> if_version;
  WF_RETURN_IF_ERROR(ParseFlag("--if-version", flags.if_version, ParseVersion, if_version));
  if (if_version && flags.names.size() > 1) {
    return Usage("--if-version", Invalid("a version belongs to one tensor; give one NAME"));
  }
  // As in rm(1), the other tensors are still dropped when one name is missing.
  absl::Status first_missing;
  for (const std::string& name : flags.names) {
    const absl::Status status = client_.Drop({ResidentName(name)}, if_version, call_);
    if (!absl::IsNotFound(status)) WF_RETURN_IF_ERROR(status);
    first_missing.Update(status);
  }
  WF_RETURN_IF_ERROR(first_missing);
  return "";
}

absl::StatusOr<std::string> Commands::Run(const RegionsFlags& flags) const {
  WF_ASSIGN_OR_RETURN(const auto regions, client_.ListRegions(call_));
  return flags.json ? ToJson(regions) : ToText(regions);
}

absl::StatusOr<std::string> Commands::Run(const BenchFlags& flags) const {
  WF_ASSIGN_OR_RETURN(const LoadPlan plan, BuildLoadPlan(flags));
  WF_ASSIGN_OR_RETURN(const ReduceSpec spec, BuildSpec(flags.request));
  WF_ASSIGN_OR_RETURN(const auto inputs,
                      LoadInputs(flags.request.input, StatByName(), BareType::kRandom));
  WF_ASSIGN_OR_RETURN(const auto grouping, LoadGrouping(flags.request, StatByName()));
  WF_ASSIGN_OR_RETURN(const BenchReport report,
                      RunBench(client_, call_, flags, plan, inputs, grouping, spec));
  PrintWarnings(report.warnings);
  return flags.json ? ToJson(report) : ToText(report);
}

absl::StatusOr<std::string> Commands::Run(const InfoFlags& flags) const {
  WF_ASSIGN_OR_RETURN(const ServerInfo info, client_.Info(call_));
  return flags.json ? ToJson(info) : ToText(info);
}

absl::StatusOr<std::string> Commands::Run(const HealthFlags& flags) const {
  WF_RETURN_IF_ERROR(flags.liveness ? client_.Liveness(call_) : client_.Health(call_));
  return "SERVING\n";
}

absl::StatusOr<ReduceSpec> Commands::BuildSpec(const RequestFlags& flags) const {
  std::vector<Scalar> edges;
  if (flags.edges) {
    const auto fetch = [this](const ResidentView& tensor) { return client_.Get(tensor, call_); };
    WF_ASSIGN_OR_RETURN(edges, LoadEdges(*flags.edges, StatByName(), fetch));
  }
  return BuildReduceSpec(flags, [this] { return client_.Info(call_); }, edges);
}

absl::StatusOr<std::optional<Then>> Commands::BuildThen(const RequestFlags& flags) const {
  if (!flags.then) return std::nullopt;
  WF_ASSIGN_OR_RETURN(ReduceSpec spec, Within("--then", BuildSpec(*flags.then)));
  return Then{std::move(spec), HasKeys(*flags.then)};
}

absl::StatusOr<Reply> Commands::Send(const ReduceRequest& request, const Outgoing& outgoing,
                                     const FlagText& output) const {
  if (output) WF_RETURN_IF_ERROR(CheckOutput(*output, request));
  return client_.ReduceFrom(request, outgoing.sources(), ProgressLine().Watch(call_));
}

Lookup Commands::StatByName() const {
  return [this](const std::string& name) { return client_.Stat(name, call_); };
}

absl::Status Commands::Download(const ResidentView& tensor, const Sink& sink) const {
  return client_.GetInto(tensor, sink, ProgressLine().Watch(call_));
}

}  // namespace warpfold::cli
