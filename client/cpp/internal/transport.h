// gRPC as tasks. This is the only part of the client that knows gRPC.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <stop_token>
#include <string>

#include "client/cpp/internal/credentials.h"
#include "client/cpp/internal/features.h"
#include "client/cpp/internal/polling.h"
#include "client/cpp/internal/running_history.h"
#include "client/cpp/internal/task.h"
#include "client/cpp/options.h"

namespace grpc {
class Channel;
class CompletionQueue;
}  // namespace grpc

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

namespace warpfold::internal {

using Clock = std::chrono::system_clock;
using Message = google::protobuf::MessageLite;

// The payload of a failure that holds the server's x-request-id.
inline constexpr absl::string_view kRequestIdPayload = "warpfold/request-id";

// A reply that this client cannot read, which is not the caller's mistake.
absl::Status Malformed(absl::string_view why);

// Where tasks wait for the network. One thread at a time advances it.
class EventQueue {
 public:
  EventQueue();
  ~EventQueue();  // No task may be waiting.

  // Waits for an event, and resumes its task. False after Close.
  bool Advance();
  void Close();

  // As Advance, but false if `time` comes first.
  bool AdvanceBefore(Clock::time_point time);

  // Lets gRPC take in what has arrived on its sockets, without waiting. No task may be waiting.
  void ReadSockets();

  grpc::CompletionQueue* get() { return queue_.get(); }

 private:
  std::unique_ptr<grpc::CompletionQueue> queue_;
  Polling polling_;
};

// One server. Safe to share between threads.
class Server {
 public:
  // `options` and `shared` must outlive it.
  Server(std::string target, const ClientOptions& options, const Credentials& shared);

  std::shared_ptr<grpc::Channel> channel() const;
  bool connected() const;

  // Whether the last attempt to connect failed. gRPC then fails calls at once until it has
  // connected in the background, which may be many seconds after the server is back.
  bool failed() const;

  // If so, replaces the channel with a new one, on which the next call tries to connect.
  void ReopenIfFailed();

  const std::string address;
  const Credentials& credentials;
  std::atomic<int64_t> message_limit = 0;  // As last heard, or 0. A restart may have changed it.
  std::atomic<Feature> newest_feature = Feature::kBasic;  // As heard on this connection.
  RunningHistory running_history;

 private:
  const ClientOptions& options_;
  mutable std::mutex mutex_;
  std::shared_ptr<grpc::Channel> channel_;  // Guarded by mutex_.
};

// What all the round trips of one call share.
class Call {
 public:
  // `closing` cancels the call, as the caller's own token does.
  Call(EventQueue& queue, CallOptions options, const std::stop_token& closing = {});

  // CANCELLED or DEADLINE_EXCEEDED if the call should go no further.
  absl::Status Check(const Server& server) const;

  // Ends early if the call is cancelled. Only for the thread that advances the queue.
  Task<absl::Status> SleepUntil(Clock::time_point time);

  void Report(const Progress& progress) const {
    if (progress_) progress_(progress);
  }

  // Says that a caller's source or sink has been used, so the call cannot start again.
  void Commit() { committed_ = true; }
  bool committed() const { return committed_; }

  EventQueue& queue() const { return queue_; }
  Clock::time_point deadline() const { return deadline_; }
  std::stop_token stop() const { return stop_.get_token(); }

 private:
  struct Forward {
    void operator()() const { to->request_stop(); }
    std::stop_source* to;
  };

  EventQueue& queue_;
  Clock::time_point deadline_ = Clock::time_point::max();
  std::function<void(const Progress&)> progress_;
  bool committed_ = false;
  std::stop_source stop_;
  std::stop_callback<Forward> from_caller_;
  std::stop_callback<Forward> from_client_;
};

// `method` is a path, such as "/warpfold.v1.WarpfoldService/Stat".
Task<absl::Status> Unary(Call& call, Server& server, const char* method, const Message& request,
                         Message& response);

// A streaming call, which is cancelled if it is destroyed unfinished. One operation runs at a time.
// One that fails gives the status with which the call ended, and no other may follow it.
class Stream {
 public:
  enum More { kMoreFollow, kLast };

  Stream(Call& call, Server& server);
  ~Stream();

  Task<absl::Status> Open(const char* method, const Message& first, More more);
  Task<absl::Status> Write(const Message& message, More more);

  // Writes a message that has only a Chunk, in the field numbered `field`. The bytes are not
  // copied: they must last as long as `owner`, or without one as long as the stream.
  Task<absl::Status> WriteChunk(int field, int tensor, std::span<const std::byte> bytes,
                                std::shared_ptr<const void> owner);

  Task<absl::Status> Read(Message& message);
  Task<absl::Status> Finish();

  // Finish, for a stream whose last message was not written as kLast.
  Task<absl::Status> Close();

  Call& call() const { return call_; }
  Server& server() const { return server_; }

 private:
  struct Parts;

  Task<absl::Status> EndEarly();

  Call& call_;
  Server& server_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace warpfold::internal
