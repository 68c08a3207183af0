// Replies, to and from their messages. Results' bytes are moved in both directions.
#pragma once

#include "absl/status/statusor.h"
#include "common/reply.h"
#include "proto/tensor_codec.h"
#include "warpfold/v1/service.pb.h"

namespace warpfold::codec {

v1::ReduceResponse Encode(Reply reply, Form form);
v1::ExplainResponse Encode(const Explanation& explanation);
v1::GetInfoResponse Encode(const ServerInfo& info);

// The results must be in Form::kBytes.
absl::StatusOr<Reply> Decode(v1::ReduceResponse message);
absl::StatusOr<Explanation> Decode(const v1::ExplainResponse& message);

// Leaves out element types that only a newer server knows.
ServerInfo Decode(const v1::GetInfoResponse& message);

}  // namespace warpfold::codec
