// One call's way from the gate, through its handler, to its answer.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <new>
#include <stop_token>
#include <utility>

#include "absl/status/status.h"
#include "common/reason.h"
#include "server/rpc/admission/call_gate.h"

namespace warpfold {

// Whether a handler can run on one of gRPC's threads, which must never wait.
enum class Blocking { kNever, kAllowed };

// What a handler knows of the call that it serves.
struct Caller {
  Access access;

  // Stops when the caller cancels, disconnects or passes its deadline, or the server gives up.
  std::stop_token stop;

  // To grow before memory is spent on a message.
  Charge& memory;
};

// An exception ends its own call, and not the server with everyone's resident tensors.
template <typename Work>
auto Contained(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return Failure(Reason::kMemoryLimit, "the server is out of memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

// One call of any kind.
class ServerCall {
 public:
  using Handler = std::function<absl::Status(const Caller&)>;

  ServerCall(CallGate& gate, Method method, grpc::CallbackServerContext& context)
      : gate_(gate), method_(method), context_(context) {}
  virtual ~ServerCall() { gate_.Leave(ticket_); }

  // Runs `handler`, unless the gate refuses, and answers with its status. `message_bytes` is what
  // the call holds or needs from the start. Call it once.
  void Start(Blocking blocking, int64_t message_bytes, Handler handler);

 protected:
  void Stop() { stop_.request_stop(); }

  // A call that waits for its caller for longer than --idle-timeout is cancelled.
  void SetIdle(bool idle) {
    ticket_->idle_since = idle ? CallGate::Clock::now() : CallGate::kNotIdle;
  }

 private:
  virtual void Answer(grpc::Status status) = 0;

  // Frees the messages that only the handler needed, and gives the size of the reply that is left.
  virtual int64_t DropMessages() { return 0; }

  absl::Status Run(const Handler& handler, Access access);
  void End(const absl::Status& status);
  absl::Status AsSeenByCaller(const absl::Status& status) const;

  CallGate& gate_;
  const Method method_;
  grpc::CallbackServerContext& context_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  const CallGate::Ticket ticket_ = gate_.Enter(context_);
  Charge memory_{gate_.messages_};
  std::stop_source stop_;
};

// A ServerCall as one of gRPC's kinds of reactor. Make it with `new`: it deletes itself when gRPC
// is done.
template <typename Reactor>
class ReactorCall : public Reactor, public ServerCall {
 public:
  using ServerCall::ServerCall;

 private:
  void Answer(grpc::Status status) override { Reactor::Finish(std::move(status)); }
  void OnCancel() override { Stop(); }
  void OnDone() override { delete this; }
};

class UnaryCall final : public ReactorCall<grpc::ServerUnaryReactor> {
 public:
  // gRPC lends the request as const, and would keep it until the reply has left.
  UnaryCall(CallGate& gate, Method method, grpc::CallbackServerContext& context,
            const grpc::ByteBuffer& request, const grpc::ByteBuffer& reply)
      : ReactorCall(gate, method, context),
        request_(const_cast<grpc::ByteBuffer&>(request)),
        reply_(reply) {}

 private:
  int64_t DropMessages() override {
    request_.Clear();
    return static_cast<int64_t>(reply_.Length());
  }

  grpc::ByteBuffer& request_;
  const grpc::ByteBuffer& reply_;
};

}  // namespace warpfold
