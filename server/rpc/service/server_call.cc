#include "server/rpc/service/server_call.h"

#include <chrono>
#include <utility>

#include "common/status.h"

namespace warpfold {
namespace {

// What gRPC and this class keep for a call, however small its messages are.
constexpr int64_t kCallBytes = 16 << 10;

// A client cancels by its own clock, which reaches the deadline a little before the server's.
constexpr std::chrono::milliseconds kDeadlineSkew(50);

}  // namespace

// Once it has left, the gate may be destroyed.
ServerCall::~ServerCall() {
  memory_.Set(0);
  gate_.Leave(ticket_);
}

void ServerCall::Start(Blocking blocking, int64_t message_bytes, Handler handler) {
  if (const absl::Status admitted = Admit(message_bytes); !admitted.ok()) return End(admitted);
  if (blocking == Blocking::kNever) return End(Run(handler));
  RunOnThread(std::move(handler), [this](const absl::Status& outcome) { End(outcome); });
}

absl::Status ServerCall::Admit(int64_t message_bytes) {
  WF_RETURN_IF_ERROR(grant_.status());
  WF_RETURN_IF_ERROR(gate_.Admit(method_, *grant()));
  return memory_.Grow(kCallBytes + message_bytes);
}

void ServerCall::RunOnThread(Handler handler, std::function<void(const absl::Status&)> then) {
  if (!slot_.Grow(1)) {
    return then(Failure(Reason::kOverloaded, "the server is at its limit of ", gate_.slots_.limit(),
                        " calls at once (--max-calls)", gate_.slots_.Remark()));
  }
  const auto report = [this, then = std::move(then)](const absl::Status& outcome) {
    slot_.Set(0);
    then(outcome);
  };
  const absl::Status started = gate_.threads_.Start(
      {.work = [this, handler = std::move(handler)] { return Run(handler); }, .report = report});
  if (!started.ok()) report(started);
}

absl::Status ServerCall::Run(const Handler& handler) {
  return Contained([&] {
    return handler(
        {grant()->access, grant()->space, ticket_->identity.peer, stop_.get_token(), memory_});
  });
}

void ServerCall::Stand() {
  seconds_to_answer_ = stopwatch_.Lap();
  gate_.Stand(ticket_);
}

void ServerCall::End(const absl::Status& status) {
  memory_.Set(DropMessages());
  grpc::Status answer = gate_.Report({method_, seconds_to_answer_.value_or(stopwatch_.Lap()),
                                      AsSeenByCaller(status), grant(), &ticket_->identity},
                                     context_);
  SetIdle(true);
  Answer(std::move(answer));
}

absl::Status ServerCall::AsSeenByCaller(const absl::Status& status) const {
  if (!status.ok()) WF_RETURN_IF_ERROR(gate_.WhyCutShort(ticket_));
  // A read or a write can fail before OnCancel is called.
  if (!stop_.stop_requested() && !context_.IsCancelled()) return status;
  const bool expired = std::chrono::system_clock::now() + kDeadlineSkew >= context_.deadline();
  return {expired ? absl::StatusCode::kDeadlineExceeded : absl::StatusCode::kCancelled,
          status.message()};
}

}  // namespace warpfold
