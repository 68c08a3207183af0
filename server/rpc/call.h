// What every call goes through: admission, cancellation, metrics and the log.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <stop_token>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/metrics/metrics.h"

namespace warpfold {

class CallGate;

// One unary call. It and its messages live at least until End, and then it deletes itself.
class Call final : public grpc::ServerUnaryReactor {
 public:
  // Stops when the caller cancels, disconnects or passes its deadline, or the server gives up.
  std::stop_token stop_token() const { return stop_.get_token(); }

  // Answers the caller. Call it exactly once, from any thread.
  void End(const absl::Status& status);

 private:
  friend class CallGate;

  Call(CallGate& gate, Method method, const grpc::CallbackServerContext& context)
      : gate_(gate), method_(method), context_(context) {}

  void OnCancel() override { stop_.request_stop(); }
  void OnDone() override;

  absl::StatusCode CodeSeenByCaller(const absl::Status& status) const;

  CallGate& gate_;
  const Method method_;
  const grpc::CallbackServerContext& context_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::stop_source stop_;
};

// Lets calls in until it is closed. Safe to share between threads; must outlive its calls.
class CallGate {
 public:
  explicit CallGate(Metrics& metrics) : metrics_(metrics) {}

  // Runs `start` at once, unless the gate is closed. If `start` returns an error, that ends the
  // call; if it returns OK, it has seen to it that Call::End is called.
  grpc::ServerUnaryReactor* Handle(Method method, const grpc::CallbackServerContext& context,
                                   absl::FunctionRef<absl::Status(Call&)> start);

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
};

}  // namespace warpfold
