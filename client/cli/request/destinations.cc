#include "client/cli/request/destinations.h"

#include <utility>
#include <vector>

#include "client/cli/request/flag_values.h"
#include "client/cli/usage.h"

namespace warpfold::cli {
namespace {

absl::StatusOr<Destination::Kind> KindOf(const WriteFlags& flags) {
  WF_RETURN_IF_ERROR(Refuse({{"--add", flags.add && flags.write},
                             {"--append", flags.append && (flags.write || flags.add)}},
                            "give only one of --write, --add and --append"));
  WF_RETURN_IF_ERROR(Refuse({{"--at", flags.at && flags.append}}, "--append takes no view"));
  if (flags.append) return Destination::kAppend;
  if (flags.add) return Destination::kAdd;
  return flags.write || flags.at ? Destination::kWrite : Destination::kStore;
}

absl::Status AddStores(const ReduceFlags& flags, const Lookup& lookup, ReduceRequest& request) {
  const size_t results = request.result_count();
  // A lone name may contain commas.
  std::vector<std::string> names = {*flags.store};
  if (results > 1) WF_RETURN_IF_ERROR(ParseFlag("--store", flags.store, ParseList, names));
  if (names.size() != results) {
    return Usage("--store",
                 Invalid("give one name for each result: ", results, ", not ", names.size()));
  }
  WF_RETURN_IF_ERROR(
      Refuse({{"--if-version", flags.write.if_version && (results > 1 || flags.running)}},
             "a version belongs to one tensor, and this writes to several"));
  for (const std::string& name : names) {
    WF_ASSIGN_OR_RETURN(request.destinations.emplace_back(),
                        BuildDestination(name, flags.write, lookup));
  }
  return absl::OkStatus();
}

// All of a destination but its target.
absl::StatusOr<Destination> ParseWriteFlags(const WriteFlags& flags) {
  Destination destination = {.device = flags.on_device.value_or(""), .persist = flags.persist};
  WF_ASSIGN_OR_RETURN(destination.kind, KindOf(flags));
  if (destination.kind != Destination::kStore) {
    WF_RETURN_IF_ERROR(Refuse({{"--ttl", flags.ttl.has_value()},
                               {"--on-device", flags.on_device.has_value()},
                               {"--capacity", flags.capacity.has_value()},
                               {"--persist", flags.persist}},
                              "it is for a new tensor, and this changes an existing one"));
  }
  WF_RETURN_IF_ERROR(ParseFlag("--ttl", flags.ttl, ParseSeconds, destination.ttl_seconds));
  WF_RETURN_IF_ERROR(
      ParseFlag("--capacity", flags.capacity, ParseExtent, destination.capacity_rows));
  WF_RETURN_IF_ERROR(
      ParseFlag("--if-version", flags.if_version, ParseVersion, destination.if_version));
  return destination;
}

}  // namespace

absl::StatusOr<Destination> BuildDestination(const std::string& name, const WriteFlags& flags,
                                             const Lookup& lookup) {
  WF_ASSIGN_OR_RETURN(Destination destination, ParseWriteFlags(flags));
  WF_RETURN_IF_ERROR(Refuse({{"NAME", name.empty() && destination.kind != Destination::kStore}},
                            "name the tensor to change"));
  WF_ASSIGN_OR_RETURN(destination.target, ResolveView(name, "--at", flags.at, lookup));
  return destination;
}

absl::StatusOr<Destination> BuildModelDestination(const PutFlags& flags) {
  WF_ASSIGN_OR_RETURN(Destination destination, ParseWriteFlags(flags.write));
  WF_RETURN_IF_ERROR(Refuse({{"--view", flags.input.view.has_value()},
                             {"--dtype", flags.input.dtype.has_value()},
                             {"--at", flags.write.at.has_value()},
                             {"--if-version", destination.if_version.value_or(0) != 0}},
                            "it is for one tensor, and X is a model; name one as FILE:KEY"));
  destination.target.name = ResidentName(flags.prefix.value_or(""));
  return destination;
}

absl::Status CheckFlagsOfX(const InputFlags& flags) {
  if (flags.tensors[0]) return absl::OkStatus();
  return Refuse({{"--view", flags.view.has_value()}, {"--dtype", flags.dtype.has_value()}},
                "it describes X, which is not given");
}

absl::Status CheckReduceFlags(const ReduceFlags& flags) {
  if (!flags.request.input.tensors[0]) {
    WF_RETURN_IF_ERROR(Refuse({{"reduce", flags.merge.empty() && !flags.running}},
                              "X is required, unless there is --merge or --running"));
    WF_RETURN_IF_ERROR(
        Refuse({{"--origin", flags.origin.has_value()}}, "it describes X, which is not given"));
  }
  WF_RETURN_IF_ERROR(CheckFlagsOfX(flags.request.input));
  if (!flags.store) {
    const WriteFlags& write = flags.write;
    WF_RETURN_IF_ERROR(Refuse({{"--write", write.write},
                               {"--add", write.add},
                               {"--append", write.append},
                               {"--at", write.at.has_value()},
                               {"--on-device", write.on_device.has_value()},
                               {"--capacity", write.capacity.has_value()}},
                              "it needs --store"));
    WF_RETURN_IF_ERROR(Refuse({{"--ttl", write.ttl && !flags.running},
                               {"--persist", write.persist && !flags.running},
                               {"--if-version", write.if_version && !flags.running}},
                              "it needs --store or --running"));
    WF_RETURN_IF_ERROR(
        Refuse({{"--partial", flags.partial && !flags.output}}, "it needs --output or --store"));
  }
  WF_RETURN_IF_ERROR(Refuse({{"--store", flags.store && flags.output}},
                            "results go to the server or to --output, not both"));
  WF_RETURN_IF_ERROR(Refuse(
      {{"--reset", flags.reset && !flags.running}, {"--if-id", flags.if_id && !flags.running}},
      "it needs --running"));
  return Refuse({{"--whole-shape", flags.whole_shape && !flags.origin}}, "it needs --origin");
}

absl::Status AddDestinations(const ReduceFlags& flags, const Lookup& lookup,
                             ReduceRequest& request) {
  request.partial = flags.partial;
  if (flags.origin) {
    Shard& shard = request.shard.emplace();
    WF_RETURN_IF_ERROR(ParseFlag("--origin", flags.origin, ParseExtents, shard.origin));
    WF_RETURN_IF_ERROR(
        ParseFlag("--whole-shape", flags.whole_shape, ParseExtents, shard.whole_shape));
  }
  if (flags.running) {
    RunningState running = {
        .name = ResidentName(*flags.running), .reset = flags.reset, .persist = flags.write.persist};
    WF_RETURN_IF_ERROR(ParseFlag("--if-id", flags.if_id, ParseId, running.id));
    WF_RETURN_IF_ERROR(ParseFlag("--ttl", flags.write.ttl, ParseSeconds, running.ttl_seconds));
    WF_RETURN_IF_ERROR(
        ParseFlag("--if-version", flags.write.if_version, ParseVersion, running.if_version));
    request.running = std::move(running);
  }
  return flags.store ? AddStores(flags, lookup, request) : absl::OkStatus();
}

}  // namespace warpfold::cli
