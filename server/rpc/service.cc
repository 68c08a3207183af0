#include "server/rpc/service.h"

#include <memory>
#include <utility>

#include "common/status.h"
#include "proto/message_size.h"
#include "proto/reply_codec.h"
#include "proto/request_codec.h"

namespace warpfold {

Service::Service(Engine& engine, CallGate& gate, const ServerInfo& info)
    : engine_(engine), gate_(gate), info_(codec::Encode(info)) {}

template <typename Response>
absl::Status Service::Send(Response message, Response& response) const {
  WF_RETURN_IF_ERROR(
      codec::CheckMessageSize("reply", message.ByteSizeLong(), info_.max_message_bytes()));
  response = std::move(message);
  return absl::OkStatus();
}

grpc::ServerUnaryReactor* Service::Reduce(grpc::CallbackServerContext* context,
                                          const v1::ReduceRequest* request,
                                          v1::ReduceResponse* response) {
  return gate_.Handle(Method::kReduce, *context, [&](Call& call) {
    // The callback shares the decoded request because it owns the elements of listed inputs.
    const auto decoded = std::make_shared<codec::ReduceCall>();
    WF_ASSIGN_OR_RETURN(*decoded, codec::Decode(*request));
    std::vector<TensorView> views;
    for (const Operand& input : decoded->request.inputs) {
      if (!std::holds_alternative<TensorView>(input)) return Invalid("only inline inputs work");
      views.push_back(std::get<TensorView>(input));
    }
    engine_.Reduce(views, decoded->request.spec, call.stop_token(),
                   [this, &call, decoded, response](absl::StatusOr<Reply> reply) {
                     if (!reply.ok()) return call.End(reply.status());
                     v1::ReduceResponse message;
                     codec::Encode(*std::move(reply), decoded->result_form, message);
                     call.End(Send(std::move(message), *response));
                   });
    return absl::OkStatus();
  });
}

grpc::ServerUnaryReactor* Service::Explain(grpc::CallbackServerContext* context,
                                           const v1::ExplainRequest* request,
                                           v1::ExplainResponse* response) {
  return gate_.Handle(Method::kExplain, *context, [&](Call& call) {
    WF_ASSIGN_OR_RETURN(const ExplainSpec spec, codec::Decode(*request));
    engine_.Explain(spec, [this, &call, response](const absl::StatusOr<Explanation>& explanation) {
      if (!explanation.ok()) return call.End(explanation.status());
      call.End(Send(codec::Encode(*explanation), *response));
    });
    return absl::OkStatus();
  });
}

grpc::ServerUnaryReactor* Service::GetInfo(grpc::CallbackServerContext* context,
                                           const v1::GetInfoRequest* /*request*/,
                                           v1::GetInfoResponse* response) {
  return gate_.Handle(Method::kGetInfo, *context, [&](Call& call) {
    *response = info_;  // However low the limit: this is how a client learns it.
    call.End(absl::OkStatus());
    return absl::OkStatus();
  });
}

}  // namespace warpfold
