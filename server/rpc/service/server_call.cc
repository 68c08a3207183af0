#include "server/rpc/service/server_call.h"

#include <utility>

#include "common/status.h"

namespace warpfold {
namespace {

// What gRPC and this class keep for a call, however small its messages are.
constexpr int64_t kCallBytes = 16 << 10;

// A client cancels by its own clock, which reaches the deadline a little before the server's.
constexpr std::chrono::milliseconds kDeadlineSkew(50);

}  // namespace

void ServerCall::Start(Blocking blocking, int64_t message_bytes, Handler handler) {
  const absl::StatusOr<Access> access = gate_.Admit(method_, context_);
  absl::Status status = access.ok() ? memory_.Grow(kCallBytes + message_bytes) : access.status();
  if (status.ok() && blocking == Blocking::kNever) {
    status = Run(handler, *access);
  } else if (status.ok()) {
    status = gate_.threads_.Start(
        {.work = [this, handler = std::move(handler), access] { return Run(handler, *access); },
         .report = [this](const absl::Status& outcome) { End(outcome); }});
    if (status.ok()) return;
  }
  End(status);
}

absl::Status ServerCall::Run(const Handler& handler, Access access) {
  return Contained([&] { return handler({access, stop_.get_token(), memory_}); });
}

void ServerCall::End(const absl::Status& status) {
  memory_.Set(DropMessages());
  grpc::Status answer = Report({method_, start_, AsSeenByCaller(status), &ticket_->identity},
                               context_, gate_.metrics());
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
