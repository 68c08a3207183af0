// The one limit that both ends of a connection report.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/reason.h"

namespace warpfold::codec {

// `what` is "request" or "reply".
inline absl::Status CheckMessageSize(const char* what, size_t bytes, int64_t limit) {
  if (bytes <= static_cast<size_t>(limit)) return absl::OkStatus();
  return Failure(Reason::kMessageTooLarge, "the ", what, " needs ", bytes,
                 " bytes; the server's limit for a message is ", limit, " (--max-message-bytes)");
}

}  // namespace warpfold::codec
