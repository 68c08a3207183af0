// Chunks between the engine and a call's messages, in both directions.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "common/status.h"
#include "server/engine/streaming/chunk_source.h"
#include "server/rpc/service/streaming_call.h"
#include "server/rpc/service/wire.h"

namespace warpfold {

// An upper bound on all of a message but its chunk's data.
inline constexpr int64_t kChunkFramingBytes = 32;

// In each direction, a streaming call holds one chunk in gRPC, one in its handler, and one copy.
inline constexpr int64_t kChunksHeld = 3;

// A caller's side of Put or ReduceStream: a header, then chunks, then `end`.
template <typename Request, typename Response>
class CallerChunks final : public ChunkSource {
 public:
  // `memory` already has room for chunks of the size that the server asks for.
  CallerChunks(DuplexCall& call, int64_t chunk_bytes, MessageCharge& memory)
      : call_(call), chunk_bytes_(chunk_bytes), memory_(memory) {}

  // Comes before all else.
  absl::StatusOr<Request> ReadHeader() {
    if (!call_.Read(message_)) return Invalid("the stream ended before its first message");
    WF_RETURN_IF_ERROR(MakeRoom(1));
    Request header;
    WF_RETURN_IF_ERROR(wire::Parse(message_, header, &memory_));
    message_.Clear();
    if (header.has_chunk()) {
      return Invalid("chunk: not in the first message, which only describes the call");
    }
    envelope_.end = header.end();
    return header;
  }

  absl::Status Accept(std::span<const int> send_first) override {
    Response response;
    response.mutable_accepted()->set_chunk_bytes(chunk_bytes_);
    response.mutable_accepted()->mutable_send_first()->Add(send_first.begin(), send_first.end());
    return call_.Write(response);
  }

  absl::StatusOr<std::optional<Chunk>> Next() override {
    while (taken_ == envelope_.pieces.size()) {
      if (envelope_.end) return std::nullopt;
      WF_RETURN_IF_ERROR(ReadEnvelope());
    }
    // gRPC delivers a message in pieces of about 32 KiB, which are passed on without a copy.
    const std::span<const std::byte> piece = envelope_.pieces[taken_++];
    return Chunk{envelope_.tensor.value_or(0), piece, taken_ < envelope_.pieces.size()};
  }

 private:
  absl::Status ReadEnvelope() {
    if (!call_.Read(message_)) {
      return Invalid("the stream stopped before a message with `end`, so nothing was changed");
    }
    WF_RETURN_IF_ERROR(MakeRoom(kChunksHeld));
    WF_ASSIGN_OR_RETURN(envelope_, wire::Open(message_, *Request::descriptor()));
    taken_ = 0;
    if (envelope_.header) return Invalid("messages after the first may have only chunk and end");
    // The engine checks even an empty chunk's tensor.
    if (envelope_.tensor && envelope_.pieces.empty()) envelope_.pieces.emplace_back();
    return absl::OkStatus();
  }

  // Charges for that many messages of the present one's size.
  absl::Status MakeRoom(int64_t copies) {
    const int64_t needed = copies * static_cast<int64_t>(message_.Length());
    return needed > room_ ? memory_.Grow(needed - std::exchange(room_, needed)) : absl::OkStatus();
  }

  DuplexCall& call_;
  const int64_t chunk_bytes_;  // The size that the server asks for.
  MessageCharge& memory_;
  int64_t room_ = kChunksHeld * (chunk_bytes_ + kChunkFramingBytes);
  grpc::ByteBuffer message_;
  wire::Envelope envelope_;  // Borrows from it.
  size_t taken_ = 0;         // Of its pieces.
};

// Writes all of `reader` as the chunks of `tensor`.
template <typename Response, typename Reactor>
absl::Status WriteChunks(WritingCall<Reactor>& call, int tensor, const TensorReader& reader,
                         int64_t chunk_bytes) {
  Response response;
  response.mutable_chunk()->set_tensor(tensor);
  std::string& data = *response.mutable_chunk()->mutable_data();
  for (int64_t offset = 0; offset < reader.bytes; offset += chunk_bytes) {
    data.resize(std::min(chunk_bytes, reader.bytes - offset));
    WF_RETURN_IF_ERROR(reader.read(offset, std::as_writable_bytes(std::span(data))));
    WF_RETURN_IF_ERROR(call.Write(response));
  }
  return absl::OkStatus();
}

}  // namespace warpfold
