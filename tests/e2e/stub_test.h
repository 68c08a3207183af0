// A test that calls a server of its own through plain generated stubs.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/e2e/served_test.h"
#include "tests/rpc/json.h"
#include "tests/rpc/stubs.h"

namespace warpfold::test {

inline constexpr size_t kMiB = 1 << 20;

// Bytes in which a lost, repeated or moved piece shows.
inline std::string Pattern(size_t size) {
  std::string bytes(size, '\0');
  for (size_t k = 0; k < size; ++k) bytes[k] = static_cast<char>(k % 251);
  return bytes;
}

inline std::string StreamedBytes(int64_t count) {
  return absl::StrCat(R"({"dtype": "DTYPE_U8", "shape": [)", count, R"(], "streamed": {}})");
}

// One call of Put or ReduceStream.
template <typename Request, typename Response>
class Duplex {
 public:
  explicit Duplex(PlainStubs& stubs) {
    stubs.AddHeaders(context_);
    if constexpr (std::is_same_v<Request, v1::PutRequest>) {
      stream_ = stubs->Put(&context_);
    } else {
      stream_ = stubs->ReduceStream(&context_);
    }
  }

  // A header that replaces the tensor "t" with `count` streamed bytes.
  static std::string Header(int64_t count) {
    const std::string store = R"({"store": {"name": "t"}})";
    if constexpr (std::is_same_v<Request, v1::PutRequest>) {
      return absl::StrCat(R"({"tensor": )", StreamedBytes(count), R"(, "destination": )", store,
                          "}");
    } else {
      return absl::StrCat(R"({"request": {"x": )", StreamedBytes(count), R"(, "destinations": [)",
                          store, R"(], "spec": {"reductions": [{"op": "max"}], "axes": {}}}})");
    }
  }

  // A write fails once the server has answered, which Finish then reports.
  void Send(const std::string& json) { stream_->Write(FromJson<Request>(json)); }

  void SendBytes(const std::string& bytes, size_t chunk_bytes = kMiB, int tensor = 0) {
    Request request;
    request.mutable_chunk()->set_tensor(tensor);
    for (size_t at = 0; at < bytes.size(); at += chunk_bytes) {
      request.mutable_chunk()->set_data(bytes.substr(at, chunk_bytes));
      stream_->Write(request);
    }
  }

  void End() { Send(R"({"end": true})"); }

  std::optional<Response> Read() {
    Response response;
    return stream_->Read(&response) ? std::optional(response) : std::nullopt;
  }

  // Whether the server accepts the header.
  bool Begin(int64_t count) {
    Send(Header(count));
    return Read().value_or(Response()).has_accepted();
  }

  void HalfClose() { stream_->WritesDone(); }
  void Cancel() { context_.TryCancel(); }

  // Leaves the caller's side open: the server must not need it closed.
  absl::Status Finish() {
    while (Read()) {
    }
    return ToStatus(stream_->Finish());
  }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<Request, Response>> stream_;
};

using PutCall = Duplex<v1::PutRequest, v1::PutResponse>;
using ReduceCall = Duplex<v1::ReduceStreamRequest, v1::ReduceStreamResponse>;

class StubTest : public ServedTest {
 protected:
  void Start(std::vector<std::string> flags = {}, bool simulator = false) {
    StartWith({.flags = std::move(flags), .simulator = simulator});
  }

  void StartWith(const ServerSetup& setup) {
    Serve(setup);
    stubs.emplace(server->address());
  }

  // An idle connection that nothing polls would hold up the server's exit for a moment.
  void TearDown() override {
    stubs.reset();
    ServedTest::TearDown();
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const std::string& json) {
    return stubs->Call(method, FromJson<Request>(json));
  }

  // Stores `bytes` as "t".
  v1::TensorInfo Put(const std::string& bytes, size_t chunk_bytes = kMiB) {
    PutCall call(*stubs);
    EXPECT_TRUE(call.Begin(std::ssize(bytes)));
    call.SendBytes(bytes, chunk_bytes);
    call.End();
    const v1::PutResponse response = call.Read().value_or(v1::PutResponse());
    EXPECT_OK(call.Finish());
    return response.info();
  }

  // The bytes of "t". No message may have more than `limit`.
  absl::StatusOr<std::string> Get(size_t limit = 4 * kMiB) {
    grpc::ClientContext context;
    stubs->AddHeaders(context);
    const auto reader =
        (*stubs)->Get(&context, FromJson<v1::GetRequest>(R"({"tensor": {"name": "t"}})"));
    std::string bytes;
    for (v1::GetResponse response; reader->Read(&response);) {
      EXPECT_LE(response.ByteSizeLong(), limit);
      bytes += response.chunk().data();
    }
    WF_RETURN_IF_ERROR(ToStatus(reader->Finish()));
    return bytes;
  }

  int64_t ResidentBytes() { return Call(&Stub::GetInfo, "{}").value().devices(0).resident_bytes(); }

  std::optional<PlainStubs> stubs;
};

}  // namespace warpfold::test
