// Addresses to listen on: "host:port" or "unix:PATH".
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace warpfold {

inline constexpr absl::string_view kUnixScheme = "unix:";

// Whether it is plainly a host:port that only this machine can reach. No name is looked up, so of
// names only "localhost" is.
bool IsLoopback(absl::string_view address);

// That, or a Unix socket.
bool IsLocal(absl::string_view address);

// Whether a caller whom gRPC calls `peer`, as in "ipv4:127.0.0.1:4321", came over a Unix socket or
// loopback.
bool IsLocalPeer(absl::string_view peer);

absl::Status CheckAddressForm(absl::string_view address);

// With the port that was picked.
std::string WithPort(absl::string_view address, int port);

}  // namespace warpfold
