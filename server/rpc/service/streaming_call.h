// Streaming calls as straight-line code: blocking reads and writes over gRPC's reactors.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>

#include "common/status.h"
#include "server/rpc/service/server_call.h"
#include "server/rpc/service/wire.h"

namespace warpfold {

// An operation that gRPC finishes on a thread of its own. It fails it if the call is cancelled, so
// a wait needs no stop token.
class Completion {
 public:
  void Begin() { Set(std::nullopt); }
  void End(bool ok) { Set(ok); }

  // Whether the last operation, if there was one, succeeded.
  bool Wait() {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [this] { return ok_.has_value(); });
    return ok_ == true;
  }

 private:
  void Set(std::optional<bool> ok) {
    {
      const std::lock_guard lock(mutex_);
      ok_ = ok;
    }
    ended_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable ended_;
  std::optional<bool> ok_ = true;
};

// A call whose handler writes messages. One is in flight while it prepares the next.
template <typename Reactor>
class WritingCall : public ReactorCall<Reactor> {
 public:
  using ReactorCall<Reactor>::ReactorCall;

  void Start(int64_t message_bytes, ServerCall::Handler handler) {
    ServerCall::Start(Blocking::kAllowed, message_bytes,
                      [this, handler = std::move(handler)](const Caller& caller) {
                        absl::Status status = handler(caller);
                        status.Update(Flush());
                        return status;
                      });
  }

  // Waits only for the previous message. `message` can be reused at once.
  absl::Status Write(const google::protobuf::Message& message) {
    grpc::ByteBuffer bytes;
    WF_RETURN_IF_ERROR(wire::Serialize(message, bytes));
    WF_RETURN_IF_ERROR(Flush());
    outgoing_.Swap(&bytes);
    write_.Begin();
    Reactor::StartWrite(&outgoing_);
    return absl::OkStatus();
  }

 protected:
  bool WaitForCaller(Completion& operation) {
    ServerCall::SetIdle(true);
    const bool ok = operation.Wait();
    ServerCall::SetIdle(false);
    return ok;
  }

 private:
  void OnWriteDone(bool ok) override { write_.End(ok); }

  absl::Status Flush() {
    return WaitForCaller(write_) ? absl::OkStatus() : absl::CancelledError("the caller has gone");
  }

  grpc::ByteBuffer outgoing_;
  Completion write_;
};

using DownloadCall = WritingCall<grpc::ServerWriteReactor<grpc::ByteBuffer>>;

// A call whose handler also reads messages. The next one arrives while it works on the last.
class DuplexCall final
    : public WritingCall<grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>> {
 public:
  using WritingCall::WritingCall;

  // Replaces `message`. False if there are no more: the caller has closed its side, or has gone.
  bool Read(grpc::ByteBuffer& message) {
    if (!std::exchange(reading_, true)) ReadAhead();
    if (!WaitForCaller(read_)) return false;
    message.Swap(&incoming_);
    ReadAhead();
    return true;
  }

 private:
  void OnReadDone(bool ok) override { read_.End(ok); }

  void ReadAhead() {
    incoming_.Clear();
    read_.Begin();
    StartRead(&incoming_);
  }

  bool reading_ = false;
  grpc::ByteBuffer incoming_;
  Completion read_;
};

}  // namespace warpfold
