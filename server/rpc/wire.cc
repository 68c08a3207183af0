#include "server/rpc/wire.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <cstdint>
#include <limits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "common/status.h"
#include "warpfold/v1/tensor.pb.h"

namespace warpfold::wire {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

// Walks over protobuf's wire format without building anything.
class Scanner {
 public:
  struct Field {
    int number = 0;
    std::optional<uint64_t> varint;  // Absent for a field with a length.
  };

  explicit Scanner(grpc::ByteBuffer& bytes) : reader_(&bytes), in_(&reader_) {
    in_.PushLimit(static_cast<int>(bytes.Length()));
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
      in_.Skip(size);
    }
    return pieces;
  }

 private:
  enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

  bool NextField(absl::FunctionRef<bool(const Field&)> visit) {
    const uint32_t tag = in_.ReadTag();
    const auto number = static_cast<int>(tag >> 3);
    if (number == 0) return false;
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
};

absl::Status Malformed(const Descriptor& type) {
  return Invalid("the message is not a valid ", type.full_name(),
                 "; check its type, and that its strings are UTF-8");
}

// Stops at the first part past kMaxParts. No message of the API contains its own type.
bool CountParts(Scanner& scanner, const Descriptor& type, int& parts) {
  return scanner.ForEachField([&](const Scanner::Field& field) {
    if (field.varint) return true;
    if (++parts > kMaxParts) return false;
    const FieldDescriptor* known = type.FindFieldByNumber(field.number);
    return known == nullptr || known->message_type() == nullptr ||
           CountParts(scanner, *known->message_type(), parts);
  });
}

absl::Status CheckParts(grpc::ByteBuffer& bytes, const Descriptor& type) {
  if (bytes.Length() / 2 <= kMaxParts) return absl::OkStatus();
  Scanner scanner(bytes);
  int parts = 0;
  if (CountParts(scanner, type, parts)) return absl::OkStatus();
  if (parts <= kMaxParts) return Malformed(type);
  return absl::ResourceExhaustedError(absl::StrCat("the request has too many strings and ",
                                                   "sub-messages; the limit is ", kMaxParts));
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

absl::Status Parse(const grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  if (!bytes.Valid()) return Invalid("the call has no request message");
  grpc::ByteBuffer shared = bytes;  // Copies references, not bytes.
  WF_RETURN_IF_ERROR(CheckParts(shared, *message.GetDescriptor()));
  grpc::ProtoBufferReader reader(&shared);
  return message.ParseFromZeroCopyStream(&reader) ? absl::OkStatus()
                                                  : Malformed(*message.GetDescriptor());
}

absl::Status Serialize(const google::protobuf::Message& message, grpc::ByteBuffer& bytes) {
  const size_t size = message.ByteSizeLong();
  if (size > std::numeric_limits<int>::max()) {
    return absl::ResourceExhaustedError("the reply is over protobuf's limit of 2 GiB");
  }
  grpc::Slice slice(size);
  message.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(slice.begin()));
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
