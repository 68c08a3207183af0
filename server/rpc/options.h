// The gRPC server's settings, with the server's flags for them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "server/engine/resources/budget.h"

namespace warpfold {

// A request and its reply may each exist in two forms at once, and other calls need some room.
inline constexpr int64_t kMessagesInBudget = 5;

inline constexpr int kWidestWindowBytes = 4 << 20;

// For requests, their parsed forms, and replies until they have left. Its last eighth is kept for
// small calls, such as the Drop that would help.
inline Budget MessageBudget(int64_t limit) {
  return {
      limit, {"the host", "calls' messages", "--message-memory", Reason::kOverloaded}, limit / 8};
}

struct RpcOptions {
  std::string listen = "127.0.0.1:50051";     // --listen
  int max_message_bytes = 64 << 20;           // --max-message-bytes
  int max_calls = 512;                        // --max-calls
  int64_t message_memory = int64_t{1} << 30;  // --message-memory
  double idle_timeout_seconds = 60;           // --idle-timeout
  std::string version;

  // How far a caller may send ahead of its call. Left to itself, gRPC widens this without a useful
  // bound when the engine is the slower side, and chunks then wait in fresh pages, not in the
  // cache.
  int window_bytes() const {
    return static_cast<int>(std::min<int64_t>(message_memory / 128, kWidestWindowBytes));
  }
};

}  // namespace warpfold
