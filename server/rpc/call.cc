#include "server/rpc/call.h"

#include <spdlog/spdlog.h>

#include <string>

namespace warpfold {
namespace {

// A status travels percent-encoded in a header, and clients drop a call with 8 KiB of headers.
constexpr size_t kLongestStatusMessage = 2048;

// A client cancels by its own clock, which reaches the deadline a little before the server's.
constexpr std::chrono::milliseconds kDeadlineSkew(50);

spdlog::level::level_enum LevelOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kOk:
      return spdlog::level::debug;
    case absl::StatusCode::kUnknown:
    case absl::StatusCode::kInternal:
    case absl::StatusCode::kDataLoss:
      return spdlog::level::err;
    default:
      return spdlog::level::info;
  }
}

}  // namespace

void Call::End(const absl::Status& status) {
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  const absl::StatusCode code = CodeSeenByCaller(status);
  const std::string message(status.message());

  // Before the answer leaves, so that a caller who has it finds it counted.
  gate_.metrics_.RecordRequest(method_, code, elapsed.count());
  if (spdlog::should_log(LevelOf(code))) {
    spdlog::log(LevelOf(code), "{} from {}: {} in {:.3f} ms{}{}", Name(method_), context_.peer(),
                absl::StatusCodeToString(code), elapsed.count() * 1e3, message.empty() ? "" : ": ",
                message);
  }
  Finish({static_cast<grpc::StatusCode>(code), message.substr(0, kLongestStatusMessage)});
}

absl::StatusCode Call::CodeSeenByCaller(const absl::Status& status) const {
  if (!stop_.stop_requested()) return status.code();
  const bool expired = std::chrono::system_clock::now() + kDeadlineSkew >= context_.deadline();
  return expired ? absl::StatusCode::kDeadlineExceeded : absl::StatusCode::kCancelled;
}

void Call::OnDone() {
  gate_.Leave();
  delete this;
}

grpc::ServerUnaryReactor* CallGate::Handle(Method method,
                                           const grpc::CallbackServerContext& context,
                                           absl::FunctionRef<absl::Status(Call&)> start) {
  auto* call = new Call(*this, method, context);
  absl::Status status = Enter();
  if (status.ok()) status = start(*call);
  if (!status.ok()) call->End(status);
  return call;
}

int64_t CallGate::Close(std::chrono::seconds grace) {
  std::unique_lock lock(mutex_);
  closed_ = true;
  idle_.wait_for(lock, grace, [this] { return open_calls_ == 0; });
  return open_calls_;
}

absl::Status CallGate::Enter() {
  const std::lock_guard lock(mutex_);
  ++open_calls_;
  return closed_ ? absl::UnavailableError("the server is shutting down") : absl::OkStatus();
}

void CallGate::Leave() {
  const std::lock_guard lock(mutex_);
  if (--open_calls_ == 0) idle_.notify_all();
}

}  // namespace warpfold
