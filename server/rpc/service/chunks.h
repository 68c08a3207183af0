// The engine's inflows and outflows, as chunks in a call's messages.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "common/status.h"
#include "server/engine/transfer.h"
#include "server/rpc/service/streaming_call.h"
#include "server/rpc/service/wire.h"

namespace warpfold {

// An upper bound on all of a message but its chunk's data.
inline constexpr int64_t kChunkFramingBytes = 32;

// Each way, a stream has a chunk in gRPC's hands, one in its own, and a copy of that.
inline constexpr int64_t kChunksHeld = 3;

struct Chunking {
  int64_t bytes = 0;  // The size that the server asks for, and sends.

  // A chunk arrives in pieces of about 32 KiB. The CPU takes them where they lie, but for a GPU
  // they are joined: there each would be a transfer of its own.
  bool join_pieces = false;
};

// A caller's side of Put or ReduceStream: a header, then chunks, then `end`.
template <typename Request, typename Response>
class CallerInflow final : public Inflow {
 public:
  // `memory` already has room for chunks of the size that the server asks for.
  CallerInflow(DuplexCall& call, Chunking chunking, MessageBudget::Share& memory)
      : call_(call), chunking_(chunking), memory_(memory) {}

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
    response.mutable_accepted()->set_chunk_bytes(chunking_.bytes);
    response.mutable_accepted()->mutable_send_first()->Add(send_first.begin(), send_first.end());
    return call_.Write(response);
  }

  absl::StatusOr<std::optional<Chunk>> Next() override {
    while (taken_ == envelope_.pieces.size()) {
      if (envelope_.end) return std::nullopt;
      WF_RETURN_IF_ERROR(ReadEnvelope());
    }
    return Chunk{envelope_.tensor.value_or(0), envelope_.pieces[taken_++]};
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
    if (chunking_.join_pieces && envelope_.pieces.size() > 1) JoinPieces();
    return absl::OkStatus();
  }

  // For that many messages as large as the present one.
  absl::Status MakeRoom(int64_t copies) {
    const int64_t needed = copies * static_cast<int64_t>(message_.Length());
    return needed > room_ ? memory_.Grow(needed - std::exchange(room_, needed)) : absl::OkStatus();
  }

  void JoinPieces() {
    joined_.clear();
    for (const auto piece : envelope_.pieces)
      joined_.insert(joined_.end(), piece.begin(), piece.end());
    envelope_.pieces = {joined_};
  }

  DuplexCall& call_;
  const Chunking chunking_;
  MessageBudget::Share& memory_;
  int64_t room_ = kChunksHeld * (chunking_.bytes + kChunkFramingBytes);
  grpc::ByteBuffer message_;
  std::vector<std::byte> joined_;
  wire::Envelope envelope_;  // Borrows from one of those two.
  size_t taken_ = 0;         // Of its pieces.
};

// Writes all of `outflow` as the chunks of `tensor`.
template <typename Response, typename Reactor>
absl::Status WriteChunks(WritingCall<Reactor>& call, int tensor, const Outflow& outflow,
                         int64_t chunk_bytes) {
  Response response;
  response.mutable_chunk()->set_tensor(tensor);
  std::string& data = *response.mutable_chunk()->mutable_data();
  for (int64_t offset = 0; offset < outflow.bytes; offset += chunk_bytes) {
    data.resize(std::min(chunk_bytes, outflow.bytes - offset));
    WF_RETURN_IF_ERROR(outflow.read(offset, std::as_writable_bytes(std::span(data))));
    WF_RETURN_IF_ERROR(call.Write(response));
  }
  return absl::OkStatus();
}

}  // namespace warpfold
