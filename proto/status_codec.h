// A failure and its reason, to and from gRPC's status. The reason travels as a google.rpc.ErrorInfo
// in the status's details; warpfold/v1/failure.proto gives the format.
#pragma once

#include <grpcpp/support/status.h>

#include <string_view>

#include "absl/status/status.h"

namespace warpfold::codec {

// Shortens a long message, so that the call's trailers fit the 8 KiB that gRPC's clients accept.
grpc::Status EncodeStatus(const absl::Status& status);

// Details that are malformed, or from another domain, give no reason.
absl::Status DecodeStatus(const grpc::Status& status);

// `status` with the reason that has this name on the wire. An empty name adds nothing.
absl::Status WithReasonNamed(absl::Status status, std::string_view name);

// Whether the peer gave any reason. Unlike ReasonOf, this counts one that only a newer release
// knows.
bool HasReason(const absl::Status& status);

}  // namespace warpfold::codec
