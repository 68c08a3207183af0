// The memory for requests, their parsed forms, and replies until they have left.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "common/reason.h"
#include "server/base/shares.h"
#include "server/engine/resources/budget.h"
#include "server/rpc/options.h"

namespace warpfold {

// Safe to share between threads. It must outlive its charges.
struct MessageMemory {
  // Half is made into the namespaces' shares, or less if the rest could not hold the largest call.
  explicit MessageMemory(const RpcOptions& options)
      : budget(MessageBudget(options.message_memory)),
        shares(budget.limit(),
               std::clamp(budget.limit() - kMessagesInBudget * options.max_message_bytes,
                          budget.limit() / 8, budget.limit() / 2)) {}

  Budget budget;
  Shares shares;
};

// One call's part of it. Grow and Set are as for a Charge. For one thread at a time.
class MessageCharge {
 public:
  MessageCharge(MessageMemory& memory, const std::string& space)
      : memory_(memory), charge_(memory.budget), share_(memory.shares, space) {}

  absl::Status Grow(int64_t more) {
    const int64_t before = charge_.bytes();
    absl::Status grown = charge_.Grow(more);
    if (!grown.ok() || share_.Grow(more)) return grown;
    charge_.Set(before);
    return Failure(Reason::kOverloaded, more,
                   " more bytes are needed for calls' messages, which may hold ",
                   memory_.budget.limit(), " in all (--message-memory)", memory_.shares.Remark());
  }

  void Set(int64_t bytes) {
    charge_.Set(bytes);
    share_.Set(bytes);
  }

 private:
  const MessageMemory& memory_;
  Charge charge_;
  Shares::Holding share_;
};

}  // namespace warpfold
