#include "client/cpp/internal/transport.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/message_lite.h>
#include <grpcpp/alarm.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <array>
#include <future>

#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "common/text.h"
#include "proto/status_codec.h"

namespace warpfold::internal {
namespace {

// The tag of an operation on a completion queue.
struct Event {
  std::coroutine_handle<> waiter;
  bool ok = false;
};

// Awaiting it gives whether the operation succeeded. `start` is given the tag only once the task is
// suspended, since another thread may then resume the task, and destroy this object, at once.
template <typename Start>
struct Operation : Event {
  explicit Operation(Start function) : start(function) {}

  bool await_ready() const { return false; }
  bool await_resume() const { return ok; }
  void await_suspend(std::coroutine_handle<> task) {
    waiter = task;
    Start on_stack = start;
    on_stack(static_cast<Event*>(this));
  }

  Start start;
};

bool IsLoopback(const std::string& address) {
  return absl::StartsWith(address, "127.") || absl::StartsWith(address, "localhost:") ||
         absl::StartsWith(address, "[::1]:");
}

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& address, const ClientOptions& options,
                                           const std::optional<Credentials::Tls>& tls) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // Despite its name, this is how long gRPC gives one attempt to connect.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                   static_cast<int>(options.connect_timeout.count()));
  // gRPC would leave a restarted replica untried for up to two minutes, even on a new channel.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // These two cost time in every call, and this client retries by itself.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // No deadline ends a write that is stuck in a full socket. Keepalive makes gRPC set
  // TCP_USER_TIMEOUT, which does; its pings are too rare for any server to object.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 2 * 3600 * 1000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20 * 1000);
  // An http_proxy in the environment cannot reach this host's loopback.
  if (IsLoopback(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (!tls)
    return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);

  if (!tls->server_name.empty()) arguments.SetSslTargetNameOverride(tls->server_name);
  const grpc::SslCredentialsOptions pem = {.pem_root_certs = tls->authorities,
                                           .pem_private_key = tls->key,
                                           .pem_cert_chain = tls->certificate};
  return grpc::CreateCustomChannel(address, grpc::SslCredentials(pem), arguments);
}

bool HasFailed(grpc::Channel& channel) {
  return channel.GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE;
}

absl::Status FromGrpc(const grpc::Status& status, const Server& server) {
  absl::Status result = codec::DecodeStatus(status);
  if (codec::HasReason(result)) return result;

  // The rest only makes gRPC's messages clearer to a person. No decision depends on their text.
  // A message that names a flag comes from the server, which therefore did answer.
  if (absl::IsDeadlineExceeded(result) && !absl::StrContains(result.message(), "--")) {
    return Within(absl::StrCat("no answer from ", Quoted(server.address), " in time"), result);
  }
  // The server's gRPC resets a stream when it has no room for a message that is still arriving.
  if (absl::IsResourceExhausted(result) && absl::StrContains(result.message(), "RST_STREAM")) {
    return Within("the server is short of memory for messages (--message-memory)", result);
  }
  if (absl::IsUnavailable(result) && !server.connected()) {
    const absl::string_view advice = HandshakeAdvice(server.credentials, result.message());
    if (!advice.empty()) result = Within(advice, result);
    return Within(absl::StrCat("cannot reach a server at ", Quoted(server.address)), result);
  }
  return result;
}

absl::Status Serialize(const Message& message, grpc::ByteBuffer& bytes) {
  bool owned = false;
  if (grpc::SerializationTraits<Message>::Serialize(message, &bytes, &owned).ok()) {
    return absl::OkStatus();
  }
  return absl::InternalError("the request cannot be serialized");
}

absl::Status Parse(grpc::ByteBuffer& bytes, Message& message) {
  const bool parsed = grpc::SerializationTraits<Message>::Deserialize(&bytes, &message).ok();
  return parsed ? absl::OkStatus() : Malformed("it cannot be parsed");
}

// The context of one round trip, under its call's deadline and stop token.
class Context {
 public:
  Context(const Call& call, const Server& server)
      : server_(server), cancel_(call.stop(), Cancel{&context_}) {
    context_.set_deadline(call.deadline());
    // A plain header, since gRPC's call credentials refuse a plaintext channel.
    const std::string& authorization = server.credentials.authorization;
    if (!authorization.empty()) context_.AddMetadata("authorization", authorization);
  }

  grpc::ClientContext* get() { return &context_; }

  // `status` is what the round trip ended with.
  absl::Status Outcome(const grpc::Status& status) const {
    if (status.ok()) return absl::OkStatus();
    absl::Status failure = FromGrpc(status, server_);
    const auto& trailers = context_.GetServerTrailingMetadata();
    if (const auto id = trailers.find("x-request-id"); id != trailers.end()) {
      failure.SetPayload(kRequestIdPayload,
                         absl::Cord(absl::string_view(id->second.data(), id->second.size())));
    }
    return failure;
  }

 private:
  struct Cancel {
    void operator()() const { context->TryCancel(); }
    grpc::ClientContext* context;
  };

  const Server& server_;
  grpc::ClientContext context_;
  std::stop_callback<Cancel> cancel_;
};

// Lends a caller's bytes to gRPC, and on destruction waits until it has let go of them. gRPC can
// hold a message beyond the end of its write, but not beyond the end of its call.
class Loan {
 public:
  ~Loan() {
    const std::future<void> returned = lent_->get_future();
    lent_.reset();
    returned.wait();  // Destroying a promise makes its future ready.
  }

  std::shared_ptr<const void> Extend() const { return lent_; }

 private:
  std::shared_ptr<std::promise<void>> lent_ = std::make_shared<std::promise<void>>();
};

// For a message that holds only a Chunk: its serialized bytes up to the start of the chunk's data.
grpc::Slice ChunkHeader(uint32_t field, uint32_t tensor, uint32_t size) {
  using google::protobuf::io::CodedOutputStream;
  constexpr uint32_t kLengthDelimited = 2;
  constexpr uint32_t kTensorTag = 1 << 3;
  constexpr uint32_t kDataTag = 2 << 3 | kLengthDelimited;
  const auto length = static_cast<uint32_t>(2 + CodedOutputStream::VarintSize32(tensor) +
                                            CodedOutputStream::VarintSize32(size) + size);
  std::array<uint8_t, 30> header;
  uint8_t* end = header.data();
  for (const uint32_t number :
       {field << 3 | kLengthDelimited, length, kTensorTag, tensor, kDataTag, size}) {
    end = CodedOutputStream::WriteVarint32ToArray(number, end);
  }
  return {header.data(), static_cast<size_t>(end - header.data())};
}

grpc::Slice Borrow(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  using Owner = std::shared_ptr<const void>;
  // gRPC only reads through this pointer.
  return {const_cast<std::byte*>(bytes.data()), bytes.size(),
          [](void* held) { delete static_cast<Owner*>(held); }, new Owner(std::move(owner))};
}

}  // namespace

absl::Status Malformed(absl::string_view why) {
  return absl::InternalError(absl::StrCat("malformed reply: ", why));
}

EventQueue::EventQueue() : queue_(std::make_unique<grpc::CompletionQueue>()) {}

EventQueue::~EventQueue() {
  Close();
  while (Advance()) continue;
}

bool EventQueue::Advance() {
  const auto start = std::chrono::steady_clock::now();
  const auto waited = [&] { return std::chrono::steady_clock::now() - start; };
  bool advanced = false;
  while (!advanced && polling_.GoesOn(waited())) advanced = AdvanceBefore(Clock::time_point());
  if (!advanced) advanced = AdvanceBefore(Clock::time_point::max());
  polling_.EndWait(waited());
  return advanced;
}

bool EventQueue::AdvanceBefore(Clock::time_point time) {
  void* tag = nullptr;
  bool ok = false;
  if (queue_->AsyncNext(&tag, &ok, time) != grpc::CompletionQueue::GOT_EVENT) return false;
  auto* event = static_cast<Event*>(tag);
  event->ok = ok;
  event->waiter.resume();
  return true;
}

void EventQueue::Close() { queue_->Shutdown(); }

void EventQueue::ReadSockets() {
  // gRPC handles one socket's event at each poll.
  constexpr int kPolls = 8;
  void* tag = nullptr;
  bool ok = false;
  for (int k = 0; k < kPolls; ++k) queue_->AsyncNext(&tag, &ok, Clock::time_point());
}

Server::Server(std::string target, const ClientOptions& options, const Credentials& shared)
    : address(std::move(target)),
      credentials(shared),
      options_(options),
      channel_(OpenChannel(address, options, shared.tls)) {}

std::shared_ptr<grpc::Channel> Server::channel() const {
  const std::lock_guard lock(mutex_);
  return channel_;
}

bool Server::connected() const { return channel()->GetState(false) == GRPC_CHANNEL_READY; }

bool Server::failed() const { return HasFailed(*channel()); }

void Server::ReopenIfFailed() {
  std::shared_ptr<grpc::Channel> old;  // Destroyed outside the lock.
  const std::lock_guard lock(mutex_);
  if (!HasFailed(*channel_)) return;
  old = std::exchange(channel_, OpenChannel(address, options_, credentials.tls));
}

Call::Call(EventQueue& queue, CallOptions options, const std::stop_token& closing)
    : queue_(queue),
      progress_(std::move(options.progress)),
      from_caller_(options.stop, Forward{&stop_}),
      from_client_(closing, Forward{&stop_}) {
  constexpr std::chrono::duration<double> kForever = std::chrono::years(100);
  if (options.timeout && *options.timeout < kForever) {
    deadline_ = Clock::now() + std::chrono::ceil<Clock::duration>(std::max(*options.timeout, {}));
  }
}

absl::Status Call::Check(const Server& server) const {
  if (stop_.stop_requested()) return absl::CancelledError("the call was cancelled");
  // gRPC rounds a deadline up to the next millisecond, in which a quick call would still run.
  if (Clock::now() < deadline_) return absl::OkStatus();
  return FromGrpc({grpc::DEADLINE_EXCEEDED, "the timeout is spent"}, server);
}

Task<absl::Status> Call::SleepUntil(Clock::time_point time) {
  grpc::Alarm alarm;
  const auto cancel = [&alarm] { alarm.Cancel(); };
  std::optional<std::stop_callback<decltype(cancel)>> wake;
  const bool rung = co_await Operation([&](Event* tag) {
    alarm.Set(queue_.get(), time, tag);
    wake.emplace(stop(), cancel);
  });
  co_return rung ? absl::OkStatus() : absl::CancelledError("the call was cancelled");
}

Task<absl::Status> Unary(Call& call, Server& server, const char* method, const Message& request,
                         Message& response) {
  WF_CO_RETURN_IF_ERROR(call.Check(server));
  grpc::ByteBuffer sent;
  WF_CO_RETURN_IF_ERROR(Serialize(request, sent));
  Context context(call, server);
  const auto reader = grpc::GenericStub(server.channel())
                          .PrepareUnaryCall(context.get(), method, sent, call.queue().get());
  reader->StartCall();
  grpc::ByteBuffer received;
  grpc::Status status;
  co_await Operation([&](Event* tag) { reader->Finish(&received, &status, tag); });
  co_return status.ok() ? Parse(received, response) : context.Outcome(status);
}

struct Stream::Parts {
  Parts(const Call& call, const Server& server) : context(call, server) {}

  Loan loan;  // First, so that it waits after the call is gone.
  Context context;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;
  bool finished = false;
};

Stream::Stream(Call& call, Server& server)
    : call_(call), server_(server), parts_(std::make_unique<Parts>(call, server)) {}

Stream::~Stream() {
  if (!parts_->finished) parts_->context.get()->TryCancel();
}

Task<absl::Status> Stream::Open(const char* method, const Message& first, More more) {
  WF_CO_RETURN_IF_ERROR(call_.Check(server_));
  parts_->stream = grpc::GenericStub(server_.channel())
                       .PrepareCall(parts_->context.get(), method, call_.queue().get());
  const bool ok = co_await Operation([this](Event* tag) { parts_->stream->StartCall(tag); });
  if (!ok) co_return co_await EndEarly();
  co_return co_await Write(first, more);
}

Task<absl::Status> Stream::Write(const Message& message, More more) {
  grpc::ByteBuffer bytes;
  WF_CO_RETURN_IF_ERROR(Serialize(message, bytes));
  grpc::WriteOptions options;
  if (more == kLast) options.set_last_message();
  const bool ok =
      co_await Operation([&](Event* tag) { parts_->stream->Write(bytes, options, tag); });
  // The server may have answered the last message already. If not, the next Read says why.
  if (ok || more == kLast) co_return absl::OkStatus();
  co_return co_await EndEarly();
}

Task<absl::Status> Stream::WriteChunk(int field, int tensor, std::span<const std::byte> bytes,
                                      std::shared_ptr<const void> owner) {
  if (owner == nullptr) owner = parts_->loan.Extend();
  std::array<grpc::Slice, 2> slices;
  slices[0] = ChunkHeader(field, tensor, bytes.size());
  slices[1] = Borrow(bytes, std::move(owner));
  const grpc::ByteBuffer message(slices.data(), slices.size());
  const bool ok = co_await Operation([&](Event* tag) { parts_->stream->Write(message, tag); });
  if (ok) co_return absl::OkStatus();
  co_return co_await EndEarly();
}

Task<absl::Status> Stream::Read(Message& message) {
  grpc::ByteBuffer bytes;
  const bool ok = co_await Operation([&](Event* tag) { parts_->stream->Read(&bytes, tag); });
  if (ok) co_return Parse(bytes, message);
  co_return co_await EndEarly();
}

Task<absl::Status> Stream::Finish() {
  // gRPC holds the status back while a message is unread.
  for (bool more = true; more;) {
    grpc::ByteBuffer unread;
    more = co_await Operation([&](Event* tag) { parts_->stream->Read(&unread, tag); });
  }
  grpc::Status status;
  co_await Operation([&](Event* tag) { parts_->stream->Finish(&status, tag); });
  parts_->finished = true;
  co_return parts_->context.Outcome(status);
}

Task<absl::Status> Stream::Close() {
  // If this fails, the call has ended already, and Finish says why.
  co_await Operation([this](Event* tag) { parts_->stream->WritesDone(tag); });
  co_return co_await Finish();
}

Task<absl::Status> Stream::EndEarly() {
  WF_CO_RETURN_IF_ERROR(co_await Finish());
  co_return Malformed("it ends too soon");
}

}  // namespace warpfold::internal
