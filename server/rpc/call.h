// What every call goes through: admission, cancellation, metrics and the log.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/metrics/metrics.h"
#include "server/rpc/thread_pool.h"

namespace warpfold {

// Lets calls in until it is closed. Safe to share between threads; must outlive its calls.
class CallGate {
 public:
  // At most `max_calls` may be waiting or working at once.
  CallGate(Metrics& metrics, int max_calls) : metrics_(metrics), threads_(max_calls) {}

  // Refuses new calls with UNAVAILABLE, waits up to `grace` for the others, and returns how many
  // are still open.
  int64_t Close(std::chrono::seconds grace);

 private:
  friend class Call;

  absl::Status Enter();
  void Leave();

  Metrics& metrics_;
  std::mutex mutex_;
  std::condition_variable idle_;
  int64_t open_calls_ = 0;  // Guarded by mutex_.
  bool closed_ = false;     // Guarded by mutex_.
  ThreadPool threads_;
};

// Whether a handler can run on one of gRPC's threads, which must never wait.
enum class Pace { kQuick, kMayWait };

// One call of any kind.
class Call {
 public:
  // The token stops when the caller cancels, disconnects or passes its deadline, or the server
  // gives up.
  using Handler = std::function<absl::Status(std::stop_token)>;
  using Shortcut = absl::FunctionRef<std::optional<absl::Status>()>;

  Call(CallGate& gate, Method method, const grpc::CallbackServerContext& context)
      : gate_(gate), method_(method), context_(context) {}
  virtual ~Call() { gate_.Leave(); }

  // Runs `handler`, unless the gate is closed or full, and answers with its status. Call it once.
  void Start(Pace pace, Handler handler);

 protected:
  void Stop() { stop_.request_stop(); }

  // In place of Start: answers with the status that `shortcut` gives, if it gives one.
  bool Try(Shortcut shortcut);

 private:
  virtual void Answer(grpc::Status status) = 0;

  absl::Status Run(const Handler& handler);
  void End(const absl::Status& status);
  absl::StatusCode CodeSeenByCaller(const absl::Status& status) const;

  CallGate& gate_;
  const Method method_;
  const grpc::CallbackServerContext& context_;
  const std::string peer_ = context_.peer();  // gRPC forgets it when the connection breaks.
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::stop_source stop_;
};

// A Call as one of gRPC's kinds of reactor. Make it with `new`: it deletes itself when gRPC is
// done.
template <typename Reactor>
class CallAs : public Reactor, public Call {
 public:
  using Call::Call;

 private:
  void Answer(grpc::Status status) override { Reactor::Finish(std::move(status)); }
  void OnCancel() override { Stop(); }
  void OnDone() override { delete this; }
};

using UnaryCall = CallAs<grpc::ServerUnaryReactor>;

// An attempt to answer a unary call at once. It uses gRPC's default reactor, the only kind that
// ends without waking another thread.
class BriefCall final : private Call {
 public:
  // Null if `shortcut`, which must not wait, gives nothing. The call is then still to be started.
  static grpc::ServerUnaryReactor* Try(CallGate& gate, Method method,
                                       grpc::CallbackServerContext& context, Shortcut shortcut) {
    BriefCall call(gate, method, context);
    if (!call.Call::Try(shortcut)) return nullptr;
    grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
    reactor->Finish(std::move(call.answer_));
    return reactor;
  }

 private:
  using Call::Call;
  void Answer(grpc::Status status) override { answer_ = std::move(status); }

  grpc::Status answer_;
};

}  // namespace warpfold
