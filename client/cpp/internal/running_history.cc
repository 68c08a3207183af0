#include "client/cpp/internal/running_history.h"

#include <algorithm>
#include <ctime>
#include <vector>

#include "common/text.h"

namespace warpfold::internal {

RunningHistory::Time RunningHistory::Now() {
  timespec now = {};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

std::optional<LastUse> RunningHistory::LastUseOf(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = uses_.find(name);
  if (found == uses_.end()) return std::nullopt;
  return LastUse{found->second.server, (Now() - found->second.sent).count()};
}

void RunningHistory::Record(const ReduceRequest& request, Time sent, Reply& reply) {
  for (const Destination& destination : request.destinations) {
    if (destination.kind == Destination::kStore) Forget(destination.target.name);
  }
  // An older server gives no number of its own, and its ids do not tell of a loss.
  if (!request.running || !reply.running || reply.running->server == 0) return;

  const std::string& name = request.running->name;
  const Use use = {reply.running->id, reply.running->server, sent};
  const std::lock_guard lock(mutex_);
  Use& last = uses_.try_emplace(name, use).first->second;
  if (sent < last.sent) return;  // A later call has been answered first.
  if (last.id != use.id && request.running->id == 0) {
    reply.warnings.push_back(
        absl::StrCat("running state ", Quoted(name),
                     " was lost since this client last used it, and has started again"));
  }
  last = use;
  if (uses_.size() > kMostNames) ForgetOlderHalf();
}

void RunningHistory::Forget(const std::string& name) {
  const std::lock_guard lock(mutex_);
  uses_.erase(name);
}

void RunningHistory::ForgetOlderHalf() {
  std::vector<Time> times;
  times.reserve(uses_.size());
  for (const auto& [name, use] : uses_) times.push_back(use.sent);
  const auto middle = times.begin() + std::ssize(times) / 2;
  std::ranges::nth_element(times, middle);
  std::erase_if(uses_, [&](const auto& entry) { return entry.second.sent <= *middle; });
}

}  // namespace warpfold::internal
