// The handlers of warpfold.v1.WarpfoldService: decode, hand to the engine, encode.
#pragma once

#include "common/reply.h"
#include "server/engine/engine.h"
#include "server/rpc/call.h"
#include "warpfold/v1/service.grpc.pb.h"

namespace warpfold {

class Service final : public v1::WarpfoldService::CallbackService {
 public:
  // `engine` and `gate` must outlive the service. Replies keep to `info.max_message_bytes`.
  Service(Engine& engine, CallGate& gate, const ServerInfo& info);

  grpc::ServerUnaryReactor* Reduce(grpc::CallbackServerContext* context,
                                   const v1::ReduceRequest* request,
                                   v1::ReduceResponse* response) override;
  grpc::ServerUnaryReactor* Explain(grpc::CallbackServerContext* context,
                                    const v1::ExplainRequest* request,
                                    v1::ExplainResponse* response) override;
  grpc::ServerUnaryReactor* GetInfo(grpc::CallbackServerContext* context,
                                    const v1::GetInfoRequest* request,
                                    v1::GetInfoResponse* response) override;

 private:
  template <typename Response>
  absl::Status Send(Response message, Response& response) const;

  Engine& engine_;
  CallGate& gate_;
  const v1::GetInfoResponse info_;
};

}  // namespace warpfold
