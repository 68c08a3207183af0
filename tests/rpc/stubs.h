// Generated stubs at their default limits, as a caller in any language has them.
#pragma once

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <map>
#include <memory>
#include <string>
#include <type_traits>

#include "absl/status/statusor.h"
#include "warpfold/v1/service.grpc.pb.h"

namespace warpfold::test {

using Stub = v1::WarpfoldService::Stub;

inline absl::Status ToStatus(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

class PlainStubs {
 public:
  using Credentials = std::shared_ptr<grpc::ChannelCredentials>;

  explicit PlainStubs(const std::string& address,
                      const Credentials& credentials = grpc::InsecureChannelCredentials())
      : channel_(Connect(address, credentials)), stub_(channel_) {}

  // Call sends them by itself.
  void SetHeader(const std::string& name, const std::string& value) { headers_[name] = value; }
  void AddHeaders(grpc::ClientContext& context) const {
    for (const auto& [name, value] : headers_) context.AddMetadata(name, value);
  }

  Stub* operator->() { return &stub_; }
  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const std::type_identity_t<Request>& request) {
    grpc::ClientContext context;
    AddHeaders(context);
    Response response;
    const grpc::Status status = (stub_.*method)(&context, request, &response);
    if (!status.ok()) return ToStatus(status);
    return response;
  }

 private:
  static std::shared_ptr<grpc::Channel> Connect(const std::string& address,
                                                const Credentials& credentials) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    return grpc::CreateCustomChannel(address, credentials, arguments);
  }

  std::shared_ptr<grpc::Channel> channel_;
  Stub stub_;
  std::map<std::string, std::string> headers_;
};

}  // namespace warpfold::test
