#include "client/cpp/running.h"

#include "client/cpp/internal/features.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold {
namespace {

// An older server would ignore the handle's id.
absl::Status CheckServer(const Client& client, CallOptions call) {
  constexpr internal::Feature kNeeded = internal::Feature::kLastingState;
  WF_ASSIGN_OR_RETURN(const ServerInfo server, client.Info(std::move(call)));
  return internal::NewestFeatureOf(server) < kNeeded ? internal::TooOldFor(kNeeded)
                                                     : absl::OkStatus();
}

}  // namespace

absl::StatusOr<Running> Running::Open(const Client& client, std::string name, RunningSpec spec,
                                      RunningOptions options, CallOptions call) {
  WF_RETURN_IF_ERROR(CheckServer(client, call));
  const absl::StatusOr<TensorInfo> state = client.Stat(name, std::move(call));
  if (!absl::IsNotFound(state.status())) WF_RETURN_IF_ERROR(state.status());
  return Running(client, std::move(name), std::move(spec), options, state.ok() ? state->id : 0);
}

absl::StatusOr<Running> Running::Find(const Client& client, std::string name,
                                      RunningOptions options, CallOptions call) {
  WF_RETURN_IF_ERROR(CheckServer(client, call));
  WF_ASSIGN_OR_RETURN(const TensorInfo state, client.Stat(name, std::move(call)));
  if (state.running_spec == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("the server knows no spec for ", Quoted(name),
                                                      ", which was stored and never fed"));
  }
  return Running(client, std::move(name), *state.running_spec, options, state.id);
}

absl::StatusOr<Reply> Running::Feed(Inputs inputs, CallOptions call) const {
  return Reduce({.inputs = std::move(inputs).list()}, {}, std::move(call));
}

absl::StatusOr<Reply> Running::Read(CallOptions call) const {
  return Reduce({}, {}, std::move(call));
}

absl::StatusOr<Reply> Running::Reset(CallOptions call) const {
  return Reduce({.running = RunningState{.reset = true}}, {}, std::move(call));
}

absl::StatusOr<Reply> Running::Reduce(ReduceRequest request, const std::vector<Source>& sources,
                                      CallOptions call) const {
  // A state is that of the last reduction, which is all that a request without inputs may give.
  const bool skip_first = spec_.then && request.inputs.empty();
  request.spec = skip_first ? spec_.then->spec : spec_.spec;
  request.then = skip_first ? std::nullopt : spec_.then;
  if (request.groups && request.num_groups == 0) request.num_groups = spec_.num_groups;

  RunningState& running = request.running ? *request.running : request.running.emplace();
  running.name = name_;
  running.id = id();
  // With either option, a call that only reads would count as a write.
  if (!request.inputs.empty() || !request.states.empty()) {
    running.persist = options_.persist;
    running.ttl_seconds = options_.ttl_seconds;
  }

  WF_ASSIGN_OR_RETURN(Reply reply, client_.ReduceFrom(request, sources, std::move(call)));
  if (uint64_t none = 0; reply.running) id_->compare_exchange_strong(none, reply.running->id);
  return reply;
}

absl::Status Running::Drop(CallOptions call) const {
  return client_.Drop({.name = name_, .id = id()}, {}, std::move(call));
}

}  // namespace warpfold
