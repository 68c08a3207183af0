// What calls.cc and batch.cc both do with messages.
#pragma once

#include "client/cpp/internal/transport.h"
#include "common/reply.h"
#include "common/request.h"
#include "proto/request_codec.h"

#define WF_METHOD(name) "/warpfold.v1.WarpfoldService/" #name

namespace warpfold::internal {

// Checks the request's views, and copies only the bytes that each one spans.
absl::Status EncodeTrimmed(const ReduceRequest& request, v1::ReduceRequest& message);

// Tells the server when and where this client last used the message's running state, if it has.
void AddLastUse(const Server& server, v1::ReduceRequest& message);

absl::Status CheckResultCount(const ReduceRequest& request, const Reply& reply);

// An error in decoding a reply is the reply's fault.
template <typename T>
absl::StatusOr<T> Understood(absl::StatusOr<T> decoded) {
  if (decoded.ok()) return decoded;
  return Malformed(decoded.status().message());
}

}  // namespace warpfold::internal
