#include "server/rpc/service/wire.h"

#include <string>
#include <vector>

#include "tests/rpc/json.h"
#include "tests/support/status.h"
#include "warpfold/v1/service.pb.h"

namespace warpfold::test {
namespace {

// `bytes` as the network might deliver them.
grpc::ByteBuffer InSlices(const std::string& bytes, size_t slice_bytes) {
  std::vector<grpc::Slice> slices;
  for (size_t at = 0; at < bytes.size(); at += slice_bytes) {
    slices.emplace_back(bytes.substr(at, slice_bytes));
  }
  return {slices.data(), slices.size()};
}

// Whether Open and protobuf's own parser agree about `bytes`.
testing::AssertionResult OpensAsItParses(const std::string& bytes, size_t slice_bytes) {
  grpc::ByteBuffer buffer = InSlices(bytes, slice_bytes);
  const absl::StatusOr<wire::Envelope> opened = wire::Open(buffer, *v1::PutRequest::descriptor());
  v1::PutRequest parsed;
  if (parsed.ParseFromString(bytes) != opened.ok()) {
    return testing::AssertionFailure() << "Open gave " << opened.status();
  }
  if (!opened.ok()) return testing::AssertionSuccess();
  std::string data;
  for (const auto piece : opened->pieces) {
    data.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  }
  return testing::AssertionResult(opened->header ==
                                      (parsed.has_tensor() || parsed.has_destination()) &&
                                  opened->tensor.has_value() == parsed.has_chunk() &&
                                  opened->tensor.value_or(0) == parsed.chunk().tensor() &&
                                  data == parsed.chunk().data() && opened->end == parsed.end());
}

TEST(Wire, AnEnvelopeIsWhatProtobufWouldParseHoweverItIsCutOrCutShort) {
  const auto serialized = [](const char* json) {
    return FromJson<v1::PutRequest>(json).SerializeAsString();
  };
  const std::string unknown_fields =
      "\x78\x05\x79"
      "12345678\x7d"
      "1234\x7a\x02"
      "12";
  // Messages that are joined merge.
  const std::string bytes =
      serialized(R"({"chunk": {"tensor": -2, "data": "b2xk"}})") + unknown_fields +
      serialized(R"({"chunk": {"data": "dGhlIGxhc3QgZGF0YSB3aW5z"}, "end": true})") +
      serialized(R"({"destination": {}})");
  for (size_t size = 0; size <= bytes.size(); ++size) {
    for (const size_t slice_bytes : {1, 2, 7, 1000}) {
      EXPECT_TRUE(OpensAsItParses(bytes.substr(0, size), slice_bytes))
          << size << " " << slice_bytes;
    }
  }
}

TEST(Wire, AChunkIsNotCopied) {
  v1::ReduceStreamRequest message;
  message.mutable_chunk()->set_data(std::string(1000, 'x'));
  const grpc::Slice slice(message.SerializeAsString());
  grpc::ByteBuffer buffer(&slice, 1);
  ASSERT_OK_AND_ASSIGN(const wire::Envelope envelope, wire::Open(buffer, *message.descriptor()));
  ASSERT_EQ(envelope.pieces.size(), 1);
  EXPECT_EQ(static_cast<const void*>(envelope.pieces[0].data()), slice.end() - 1000);
}

TEST(Wire, TooManyPartsAreRefusedBeforeAnyIsBuilt) {
  std::string empty_steps;
  for (int k = 0; k <= wire::kMaxParts; ++k) empty_steps += {'\x0a', '\0'};
  v1::BatchRequest batch;
  EXPECT_TRUE(Fails(wire::Parse(InSlices(empty_steps, 1 << 16), batch),
                    absl::StatusCode::kResourceExhausted, "sub-messages"));
  EXPECT_EQ(batch.steps_size(), 0);

  // The same bytes are only data inside a tensor.
  batch.add_steps()->mutable_x()->set_data(empty_steps);
  v1::BatchRequest parsed;
  ASSERT_OK(wire::Parse(InSlices(batch.SerializeAsString(), 1 << 16), parsed));
  EXPECT_TRUE(parsed.steps(0).x().data() == empty_steps);
}

}  // namespace
}  // namespace warpfold::test
