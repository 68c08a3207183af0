#include "server/rpc/service/wire.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <tuple>
#include <utility>

#include "absl/functional/function_ref.h"
#include "common/reason.h"
#include "common/status.h"
#include "warpfold/v1/tensor.pb.h"

namespace warpfold::wire {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

// In memory: a string or a sub-message, less its contents; and a number, which takes 8 bytes in a
// list, twice that again in the smaller lists that it outgrew, and 8 more once it is decoded.
constexpr int64_t kPartBytes = 192;
constexpr int64_t kNumberBytes = 32;

// Walks over protobuf's wire format without building anything.
class Scanner {
 public:
  struct Field {
    int number = 0;
    std::optional<uint64_t> varint;  // Absent for a field with a length.
  };

  explicit Scanner(grpc::ByteBuffer& bytes) : reader_(&bytes), in_(&reader_) {
    std::ignore = in_.PushLimit(static_cast<int>(bytes.Length()));
  }

  // Visits the varints of the present message, and its fields that have a length. Inside one of
  // those, `visit` may call ForEachField or Contents. False if it is malformed or `visit` says so.
  bool ForEachField(absl::FunctionRef<bool(const Field&)> visit) {
    while (in_.BytesUntilLimit() > 0) {
      if (!NextField(visit)) return false;
    }
    return true;
  }

  std::vector<std::span<const std::byte>> Contents() {
    std::vector<std::span<const std::byte>> pieces;
    const void* data = nullptr;
    for (int size = 0; in_.BytesUntilLimit() > 0 && in_.GetDirectBufferPointer(&data, &size);) {
      pieces.emplace_back(static_cast<const std::byte*>(data), size);
      std::ignore = in_.Skip(size);
    }
    return pieces;
  }

  // How many it has passed, of any kind.
  int64_t fields() const { return fields_; }

 private:
  enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

  bool NextField(absl::FunctionRef<bool(const Field&)> visit) {
    const uint32_t tag = in_.ReadTag();
    const auto number = static_cast<int>(tag >> 3);
    if (number == 0) return false;
    ++fields_;
    uint64_t value = 0;
    switch (tag & 7) {
      case kVarint:
        return in_.ReadVarint64(&value) && visit({number, value});
      case kFixed64:
        return in_.Skip(8);
      case kFixed32:
        return in_.Skip(4);
      case kDelimited: {
        if (!in_.ReadVarint64(&value) || std::cmp_greater(value, in_.BytesUntilLimit())) {
          return false;
        }
        const auto outer = in_.PushLimit(static_cast<int>(value));
        const bool ok = visit({number}) && in_.Skip(in_.BytesUntilLimit());
        in_.PopLimit(outer);
        return ok;
      }
      default:
        return false;
    }
  }

  grpc::ProtoBufferReader reader_;
  google::protobuf::io::CodedInputStream in_;
  int64_t fields_ = 0;
};

absl::Status Malformed(const Descriptor& type) {
  return Invalid("the message is not a valid ", type.full_name(),
                 "; check its type, and that its strings are UTF-8");
}

int64_t CountPacked(Scanner& scanner, const FieldDescriptor& field) {
  int64_t numbers = 0;
  for (const std::span<const std::byte> piece : scanner.Contents()) {
    numbers += field.type() == FieldDescriptor::TYPE_DOUBLE
                   ? std::ssize(piece) / 8
                   : std::ranges::count_if(piece, [](std::byte b) { return b < std::byte{0x80}; });
  }
  return numbers;
}

struct Census {
  int64_t parts = 0;
  int64_t packed_numbers = 0;
};

// Stops at the first part past kMaxParts. No message of the API contains its own type.
bool Count(Scanner& scanner, const Descriptor& type, Census& census) {
  return scanner.ForEachField([&](const Scanner::Field& field) {
    if (field.varint) return true;
    if (++census.parts > kMaxParts) return false;
    const FieldDescriptor* known = type.FindFieldByNumber(field.number);
    if (known == nullptr) return true;
    if (known->is_packable()) census.packed_numbers += CountPacked(scanner, *known);
    return known->message_type() == nullptr || Count(scanner, *known->message_type(), census);
  });
}

bool OpenChunk(Scanner& scanner, Envelope& envelope) {
  envelope.tensor = envelope.tensor.value_or(0);
  return scanner.ForEachField([&](const Scanner::Field& field) {
    if (field.number == v1::Chunk::kTensorFieldNumber && field.varint) {
      envelope.tensor = static_cast<int32_t>(*field.varint);
    } else if (field.number == v1::Chunk::kDataFieldNumber && !field.varint) {
      envelope.pieces = scanner.Contents();
    }
    return true;
  });
}

}  // namespace

absl::StatusOr<int64_t> ParsedBytes(const grpc::ByteBuffer& bytes, const Descriptor& type) {
  grpc::ByteBuffer shared = bytes;  // Copies references, not bytes.
  Scanner scanner(shared);
  Census census;
  if (Count(scanner, type, census)) {
    return static_cast<int64_t>(bytes.Length()) + census.parts * kPartBytes +
           (scanner.fields() + census.packed_numbers) * kNumberBytes;
  }
  if (census.parts <= kMaxParts) return Malformed(type);
  return Failure(Reason::kRequestLimit, "the request has too many strings and ",
                 "sub-messages; the limit is ", kMaxParts);
}

absl::Status Parse(const grpc::ByteBuffer& bytes, google::protobuf::Message& message,
                   MessageCharge* memory) {
  if (!bytes.Valid()) return Invalid("the call has no request message");
  if (memory != nullptr || bytes.Length() / 2 > kMaxParts) {
    WF_ASSIGN_OR_RETURN(const int64_t needed, ParsedBytes(bytes, *message.GetDescriptor()));
    if (memory != nullptr) WF_RETURN_IF_ERROR(memory->Grow(needed));
  }
  grpc::ByteBuffer shared = bytes;
  grpc::ProtoBufferReader reader(&shared);
  return message.ParseFromZeroCopyStream(&reader) ? absl::OkStatus()
                                                  : Malformed(*message.GetDescriptor());
}

absl::Status Serialize(const google::protobuf::Message& message, grpc::ByteBuffer& bytes) {
  const size_t size = message.ByteSizeLong();
  if (size > std::numeric_limits<int>::max()) {
    return Failure(Reason::kMessageTooLarge, "the reply is over protobuf's limit of 2 GiB");
  }
  grpc::Slice slice(size);
  std::ignore = message.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(slice.begin()));
  grpc::ByteBuffer(&slice, 1).Swap(&bytes);
  return absl::OkStatus();
}

absl::StatusOr<Envelope> Open(grpc::ByteBuffer& bytes, const Descriptor& type) {
  Envelope envelope;
  Scanner scanner(bytes);
  const bool sound = scanner.ForEachField([&](const Scanner::Field& field) {
    const FieldDescriptor* known = type.FindFieldByNumber(field.number);
    if (known == nullptr) return true;
    if (known->name() == "chunk") return !field.varint && OpenChunk(scanner, envelope);
    if (known->name() == "end") {
      envelope.end = field.varint.value_or(0) != 0;
    } else {
      envelope.header = true;
    }
    return true;
  });
  if (!sound) return Malformed(type);
  return envelope;
}

}  // namespace warpfold::wire
