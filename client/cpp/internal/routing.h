// Which server a call goes to, and whether it is tried again.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <type_traits>

#include "client/cpp/internal/gpu_regions.h"
#include "client/cpp/internal/task.h"
#include "client/cpp/internal/transport.h"
#include "client/cpp/options.h"

namespace warpfold::internal {

// What a call does to a server, from least to most.
enum class Effect {
  kNone,          // Any server will do.
  kReads,         // It reads what the first server holds.
  kGuardedWrite,  // It writes with if_version, so the server would refuse a second copy.
  kWrite,         // A second copy would write again.
};

Effect EffectOf(const Destination& destination);
Effect EffectOf(const ReduceRequest& request);

// Safe to share between threads.
struct Servers {
  Servers(const std::string& first, ClientOptions client_options, Credentials loaded);

  const ClientOptions options;
  const Credentials credentials;
  std::deque<Server> list;
  std::atomic<size_t> turn = 0;
  GpuRegions gpu_regions;  // Those that the first server has mapped.
};

// The tries of one call. Each round tries every server that could take it, and a wait lies between
// rounds.
class Attempts {
 public:
  Attempts(Servers& servers, Call& call, Effect effect);

  // Starts an attempt.
  Server& Begin();

  // OK once the next attempt may begin. Otherwise the error to report.
  Task<absl::Status> Recover(absl::Status failure);

 private:
  bool MayRetry(const absl::Status& failure) const;

  // `failure` as the caller should see it.
  absl::Status GiveUp(const absl::Status& failure) const;

  Servers& servers_;
  Call& call_;
  const Effect effect_;
  const size_t choices_;
  const size_t first_;
  size_t count_ = 0;
  bool reply_lost_ = false;  // Whether an attempt may have run without its reply arriving.
  std::optional<Clock::time_point> connecting_since_;
  Clock::duration spent_connecting_ = {};
};

// Runs `attempt`, a function from a Server to a Task, until it succeeds or must not be repeated.
template <typename Attempt>
std::invoke_result_t<Attempt, Server&> Route(Servers& servers, Call& call, Effect effect,
                                             Attempt attempt) {
  Attempts attempts(servers, call, effect);
  while (true) {
    auto outcome = co_await attempt(attempts.Begin());
    if (outcome.ok()) co_return std::move(outcome);
    absl::Status failure;
    if constexpr (std::is_same_v<decltype(outcome), absl::Status>) {
      failure = outcome;
    } else {
      failure = outcome.status();
    }
    WF_CO_RETURN_IF_ERROR(co_await attempts.Recover(failure));
  }
}

}  // namespace warpfold::internal
