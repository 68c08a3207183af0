// Messages, to and from gRPC's buffers. The service does this itself so that it happens on the
// call's own thread, a malformed message gets an answer that says so, and chunks are not copied.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/rpc/admission/message_memory.h"

namespace warpfold::wire {

// The most strings and sub-messages in one request. Parsing spends a hundred times the two bytes
// that an empty one takes on the wire.
inline constexpr int kMaxParts = 1 << 20;

// The memory that parsing and decoding `bytes` would take, found without building anything.
absl::StatusOr<int64_t> ParsedBytes(const grpc::ByteBuffer& bytes,
                                    const google::protobuf::Descriptor& type);

// First grows `memory`, if there is one, by that much.
absl::Status Parse(const grpc::ByteBuffer& bytes, google::protobuf::Message& message,
                   MessageCharge* memory = nullptr);

absl::Status Serialize(const google::protobuf::Message& message, grpc::ByteBuffer& bytes);

// What one message of a caller's stream holds.
struct Envelope {
  bool header = false;        // Any of the fields that belong in the first message.
  std::optional<int> tensor;  // Of its chunk, if it has one.
  std::vector<std::span<const std::byte>> pieces;  // The chunk's data, where it lies in the buffer.
  bool end = false;
};

// `type` has the fields `chunk` and `end`; all its others are the header.
absl::StatusOr<Envelope> Open(grpc::ByteBuffer& bytes, const google::protobuf::Descriptor& type);

}  // namespace warpfold::wire
