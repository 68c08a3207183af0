#include "server/rpc/call.h"

#include <spdlog/spdlog.h>

#include <new>
#include <string>
#include <utility>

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

bool Call::Try(Shortcut shortcut) {
  const std::optional<absl::Status> status = gate_.Enter().ok() ? shortcut() : std::nullopt;
  if (status) End(*status);
  return status.has_value();
}

void Call::Start(Pace pace, Handler handler) {
  absl::Status status = gate_.Enter();
  if (status.ok() && pace == Pace::kQuick) {
    status = Run(handler);
  } else if (status.ok()) {
    status =
        gate_.threads_.Start({.work = [this, handler = std::move(handler)] { return Run(handler); },
                              .report = [this](const absl::Status& outcome) { End(outcome); }});
    if (status.ok()) return;
  }
  End(status);
}

// A failed allocation ends its own call, and not the server with everyone's resident tensors.
absl::Status Call::Run(const Handler& handler) {
  try {
    return handler(stop_.get_token());
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server is out of memory");
  }
}

void Call::End(const absl::Status& status) {
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  const absl::StatusCode code = CodeSeenByCaller(status);
  const std::string message(status.message().substr(0, kLongestStatusMessage));

  // Before the answer leaves, so that a caller who has it finds it counted.
  gate_.metrics_.RecordRequest(method_, code, elapsed.count());
  if (spdlog::should_log(LevelOf(code))) {
    spdlog::log(LevelOf(code), "{} from {}: {} in {:.3f} ms{}{}", Name(method_), peer_,
                absl::StatusCodeToString(code), elapsed.count() * 1e3, message.empty() ? "" : ": ",
                message);
  }
  Answer({static_cast<grpc::StatusCode>(code), message});
}

absl::StatusCode Call::CodeSeenByCaller(const absl::Status& status) const {
  // A read or a write can fail before OnCancel is called.
  if (!stop_.stop_requested() && !context_.IsCancelled()) return status.code();
  const bool expired = std::chrono::system_clock::now() + kDeadlineSkew >= context_.deadline();
  return expired ? absl::StatusCode::kDeadlineExceeded : absl::StatusCode::kCancelled;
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
