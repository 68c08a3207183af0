// One call's way from the gate, through its handler, to its answer.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "common/reason.h"
#include "server/base/stopwatch.h"
#include "server/rpc/admission/call_gate.h"

namespace warpfold {

// Whether a handler can run on one of gRPC's threads, which must never wait.
enum class Blocking { kNever, kAllowed };

// What a handler knows of the call that it serves.
struct Caller {
  Access access;
  const Namespace& space;
  const std::string& peer;  // Its address, as gRPC writes it.

  // Stops when the caller cancels, disconnects or passes its deadline, or the server gives up.
  std::stop_token stop;

  // To grow before memory is spent on a message.
  MessageCharge& memory;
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
  virtual ~ServerCall();

  // Runs `handler`, unless the gate refuses, and answers with its status. `message_bytes` is what
  // the call holds or needs from the start. Call it once.
  void Start(Blocking blocking, int64_t message_bytes, Handler handler);

 protected:
  // The three steps of Start, for a call that has more to do between them. `then` gets the outcome
  // of `handler`, or the reason why it has no thread, and must not wait.
  absl::Status Admit(int64_t message_bytes);
  void RunOnThread(Handler handler, std::function<void(const absl::Status&)> then);
  void End(const absl::Status& status);

  // Makes it a standing call, as CallGate defines that. It should end once dismissal() stops.
  void Stand();
  std::stop_token dismissal() const { return gate_.dismissal_.get_token(); }

  void Stop() { stop_.request_stop(); }

  // A call that waits for its caller for longer than --idle-timeout is cancelled.
  void SetIdle(bool idle) {
    ticket_->idle_since = idle ? CallGate::Clock::now() : CallGate::kNotIdle;
  }

 private:
  virtual void Answer(grpc::Status status) = 0;

  // Frees the messages that only the handler needed, and gives the size of the reply that is left.
  virtual int64_t DropMessages() { return 0; }

  const Grant* grant() const { return grant_.ok() ? grant_->get() : nullptr; }
  absl::Status Run(const Handler& handler);
  absl::Status AsSeenByCaller(const absl::Status& status) const;

  CallGate& gate_;
  const Method method_;
  grpc::CallbackServerContext& context_;
  Stopwatch stopwatch_;
  std::optional<double> seconds_to_answer_;  // Once it stands.
  const CallGate::Ticket ticket_ = gate_.Enter(context_);
  const absl::StatusOr<std::shared_ptr<const Grant>> grant_ = gate_.Authenticate(context_);
  const std::string space_ = grant_.ok() ? grant()->space.name : "";
  MessageCharge memory_{gate_.messages_, space_};
  Shares::Holding slot_{gate_.slots_, space_};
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
