// Calls in wire format: of services for which gRPC ships no stubs, or with malformed messages.
#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/rpc/stubs.h"

namespace warpfold::test {

inline constexpr const char* kReflection =
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
inline constexpr const char* kHealthCheck = "/grpc.health.v1.Health/Check";
inline constexpr const char* kHealthWatch = "/grpc.health.v1.Health/Watch";
inline constexpr const char* kServing = "\x08\x01";
inline constexpr const char* kNotServing = "\x08\x02";

inline std::vector<const google::protobuf::MethodDescriptor*> EveryMethod() {
  const auto* service = v1::ReduceRequest::descriptor()->file()->service(0);
  std::vector<const google::protobuf::MethodDescriptor*> methods(service->method_count());
  for (int k = 0; k < service->method_count(); ++k) methods[k] = service->method(k);
  return methods;
}

inline std::string PathOf(const google::protobuf::MethodDescriptor& method) {
  return absl::StrCat("/", method.service()->full_name(), "/", method.name());
}

// A string as field `number` of a message.
inline std::string StringField(int number, const std::string& text) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(text.size())} + text;
}

// A call of any method, with one request, in wire format.
class RawStream {
 public:
  RawStream(const PlainStubs& stubs, const std::string& method, const std::string& request) {
    stubs.AddHeaders(context_);
    stream_ = grpc::GenericStub(stubs.channel()).PrepareCall(&context_, method, &queue_);
    stream_->StartCall(this);
    Await();
    const grpc::Slice slice(request);
    stream_->WriteLast(grpc::ByteBuffer(&slice, 1), {}, this);
    Await();
  }

  std::string Read() {
    grpc::ByteBuffer buffer;
    stream_->Read(&buffer, this);
    grpc::Slice slice;
    if (!Await() || !buffer.DumpToSingleSlice(&slice).ok()) return kEnded;
    return {slice.begin(), slice.end()};
  }

  // gRPC gives the status only after the messages before it.
  absl::Status Finish() {
    while (Read() != kEnded) {
    }
    grpc::Status status;
    stream_->Finish(&status, this);
    Await();
    return ToStatus(status);
  }

  // After Finish. Empty if there is none.
  std::string Trailer(const char* name) const {
    const auto found = context_.GetServerTrailingMetadata().find(name);
    if (found == context_.GetServerTrailingMetadata().end()) return "";
    return {found->second.begin(), found->second.end()};
  }

 private:
  static constexpr const char* kEnded = "the stream ended";

  bool Await() {
    void* tag = nullptr;
    bool ok = false;
    return queue_.Next(&tag, &ok) && ok;
  }

  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
};

inline std::string HealthOf(const PlainStubs& stubs, const std::string& service) {
  return RawStream(stubs, kHealthCheck, StringField(1, service)).Read();
}

}  // namespace warpfold::test
