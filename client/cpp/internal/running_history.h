// What a client remembers of the running states that it has used, by name.
//
// With it, a state that was lost and has started again gets a warning, and a server can tell when a
// balancer spreads one state's calls over several servers.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "common/reply.h"
#include "common/request.h"

namespace warpfold::internal {

// Safe to share between threads.
class RunningHistory {
 public:
  using Time = std::chrono::duration<double>;

  // Past this many names, the half that was used longest ago is forgotten.
  static constexpr size_t kMostNames = 8192;

  // Unlike steady_clock, it goes on while this host is suspended, as a server's clock does.
  static Time Now();

  std::optional<LastUse> LastUseOf(const std::string& name) const;

  // Notes a request that has succeeded, and adds a warning to `reply` if its state was lost.
  void Record(const ReduceRequest& request, Time sent, Reply& reply);

  // For a name that this client has dropped, or stored another tensor under.
  void Forget(const std::string& name);

 private:
  struct Use {
    uint64_t id = 0;
    uint64_t server = 0;
    Time sent = {};
  };

  void ForgetOlderHalf();

  mutable std::mutex mutex_;
  std::map<std::string, Use> uses_;  // Guarded by mutex_.
};

}  // namespace warpfold::internal
