#include "client/cpp/internal/routing.h"

#include <algorithm>
#include <chrono>
#include <random>
#include <utility>
#include <variant>

#include "common/reason.h"

namespace warpfold::internal {
namespace {

bool IsHeldByServer(const Operand& operand) {
  return std::holds_alternative<ResidentView>(operand) ||
         std::holds_alternative<SharedView>(operand);
}

Effect EffectOnRunningState(const ReduceRequest& request) {
  const RunningState& running = *request.running;
  if (request.inputs.empty() && request.states.empty() && !running.reset && !running.ttl_seconds &&
      !running.persist) {
    return Effect::kReads;
  }
  // Version 0 means that the state does not exist. A reset may make that true again, so it would
  // not stop a second copy of this call.
  const bool guarded = running.if_version && (!running.reset || *running.if_version != 0);
  return guarded ? Effect::kGuardedWrite : Effect::kWrite;
}

// Jitter keeps the clients of a restarted server from all coming back at once.
Clock::duration Backoff(size_t round) {
  using std::chrono::milliseconds;
  const milliseconds usual =
      std::min(milliseconds(50 << std::min<size_t>(round, 6)), milliseconds(2000));
  std::random_device random;
  const double jitter = std::uniform_real_distribution(0.8, 1.2)(random);
  return std::chrono::duration_cast<Clock::duration>(usual * jitter);
}

}  // namespace

Effect EffectOf(const Destination& destination) {
  if (!destination.resident()) return Effect::kNone;
  // Without a name the server picks a new one each time, so if_version would not stop a second
  // copy.
  const bool guarded = destination.if_version && !destination.target.name.empty();
  return guarded ? Effect::kGuardedWrite : Effect::kWrite;
}

Effect EffectOf(const ReduceRequest& request) {
  Effect effect = request.running ? EffectOnRunningState(request) : Effect::kNone;
  if (AnyOperand(request, IsHeldByServer)) {
    effect = std::max(effect, Effect::kReads);
  }
  for (const Destination& destination : request.destinations) {
    effect = std::max(effect, EffectOf(destination));
  }
  return effect;
}

Servers::Servers(const std::string& first, ClientOptions client_options, Credentials loaded)
    : options(std::move(client_options)), credentials(std::move(loaded)) {
  list.emplace_back(first, options, credentials);
  for (const std::string& address : options.replicas) {
    list.emplace_back(address, options, credentials);
  }
}

Attempts::Attempts(Servers& servers, Call& call, Effect effect)
    : servers_(servers),
      call_(call),
      effect_(effect),
      choices_(effect == Effect::kNone ? servers.list.size() : 1),
      first_(choices_ > 1 ? servers.turn++ : 0) {}

Server& Attempts::Begin() {
  Server& server = servers_.list[(first_ + count_++) % choices_];
  connecting_since_ = server.connected() ? std::nullopt : std::optional(Clock::now());
  // A new connection may lead to another release of the server.
  if (connecting_since_) server.newest_feature = Feature::kBasic;
  // While another server can take the call, it should not wait to connect to one that has failed.
  if (connecting_since_ && (choices_ == 1 || std::ranges::all_of(servers_.list, &Server::failed))) {
    server.ReopenIfFailed();
  }
  return server;
}

bool Attempts::MayRetry(const absl::Status& failure) const {
  if (call_.committed()) return false;
  // An overloaded server has changed nothing, so even a write can be sent again.
  if (ReasonOf(failure) == Reason::kOverloaded) return true;
  return absl::IsUnavailable(failure) && effect_ != Effect::kWrite;
}

absl::Status Attempts::GiveUp(const absl::Status& failure) const {
  const bool refused = absl::IsFailedPrecondition(failure) || absl::IsNotFound(failure) ||
                       absl::IsResourceExhausted(failure);
  if (!refused || !reply_lost_ || effect_ != Effect::kGuardedWrite) return failure;
  return Within("on a retry, so the first try may have made the change", failure);
}

Task<absl::Status> Attempts::Recover(absl::Status failure) {
  if (!MayRetry(failure)) co_return GiveUp(failure);
  reply_lost_ |= absl::IsUnavailable(failure);
  if (connecting_since_ && absl::IsUnavailable(failure))
    spent_connecting_ += Clock::now() - *connecting_since_;
  if (count_ % choices_ != 0) co_return absl::OkStatus();

  const size_t round = count_ / choices_ - 1;
  const Clock::time_point next = Clock::now() + Backoff(round);
  // A host that does not answer at all would take a whole connect_timeout in every round.
  const bool silent = spent_connecting_ > servers_.options.connect_timeout / 2;
  if (std::cmp_greater_equal(round, servers_.options.retries) || next >= call_.deadline() ||
      silent) {
    co_return GiveUp(failure);
  }
  co_return co_await call_.SleepUntil(next);
}

}  // namespace warpfold::internal
