// Admission: who may call, how many at once, with how much memory, and for how long idle.
#pragma once

#include <grpcpp/server_context.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/base/periodic.h"
#include "server/base/shares.h"
#include "server/metrics/metrics.h"
#include "server/rpc/admission/message_memory.h"
#include "server/rpc/admission/report.h"
#include "server/rpc/admission/thread_pool.h"
#include "server/rpc/auth/tokens.h"
#include "server/rpc/options.h"

namespace warpfold {

// What a call that is refused or dismissed at the end is told.
absl::Status ShuttingDown();

// Lets calls in until it is closed. Each namespace has a share of the threads and of the memory.
//
// A call may *stand*: it has been answered, holds no thread, and stays open only to keep something
// for its caller. It has no idle limit, and is not cancelled but dismissed, so that it ends in
// order.
//
// Safe to share between threads; must outlive its calls.
class CallGate {
 public:
  // Without `tokens`, every caller has full access.
  CallGate(Metrics& metrics, const RpcOptions& options, std::optional<Tokens> tokens = {});

  // For later calls of a gate that was made with tokens.
  void ReplaceTokens(Tokens tokens);

  // These two look only at the call's headers.
  absl::StatusOr<std::shared_ptr<const Grant>> Authenticate(
      const grpc::ServerContextBase& context) const;
  absl::Status Admit(Method method, const Grant& grant) const;

  // As the function of that name, and counts the call for its namespace.
  grpc::Status Report(const Ending& ending, grpc::CallbackServerContext& context);

  // Of each namespace that has a token. Of their `info`, only the name is filled in.
  std::vector<NamespaceUsage> UsageByNamespace() const;

  // Refuses new calls with UNAVAILABLE, waits up to `grace` for the others, and returns how many
  // are still open. Standing calls are dismissed last, since the others may need what they keep.
  int64_t Close(std::chrono::milliseconds grace);

  // Closes, dismisses the standing calls, and gives the callers of all others `why` now. Their work
  // stops when it can.
  void Abort(const absl::Status& why);

 private:
  friend class ServerCall;

  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNotIdle = Clock::time_point::max();

  struct OpenCall {
    explicit OpenCall(grpc::CallbackServerContext& context)
        : handle(context.c_call()), identity(Identity::Of(context)) {}

    grpc_call* const handle;
    const Identity identity;
    std::atomic<Clock::time_point> idle_since = kNotIdle;  // While it waits for its caller.
    absl::Status cut_short;                                // Guarded by mutex_.
    bool standing = false;                                 // Likewise.
  };
  using Ticket = std::list<OpenCall>::iterator;

  Ticket Enter(grpc::CallbackServerContext& context);
  void Stand(Ticket ticket);
  void Leave(Ticket ticket);

  void SetNamespaces(const std::set<std::string>& names);

  void CutShort(absl::FunctionRef<bool(const OpenCall&)> chosen, const absl::Status& why);
  absl::Status WhyCutShort(Ticket ticket);  // OK if it was not.
  void CutShortIdleCalls();

  Metrics& metrics_;
  const bool needs_tokens_;
  mutable std::mutex tokens_mutex_;
  std::shared_ptr<const Tokens> tokens_;              // Guarded by tokens_mutex_.
  std::map<std::string, NamespaceUsage> namespaces_;  // Likewise.
  const std::chrono::duration<double> idle_timeout_;
  std::atomic<bool> closed_ = false;
  std::stop_source dismissal_;
  MessageMemory messages_;
  Shares slots_;  // One for each of the pool's threads.

  std::mutex mutex_;
  std::list<OpenCall> open_;  // Guarded by mutex_.
  size_t standing_ = 0;       // Of those. Guarded by mutex_.
  std::condition_variable only_standing_;

  ThreadPool threads_;
  const std::shared_ptr<void> watched_;
  const Periodic watchdog_{idle_timeout_ / 16, [this] { CutShortIdleCalls(); }};
};

}  // namespace warpfold
