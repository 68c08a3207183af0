#include "server/engine/resources/budget.h"

namespace warpfold {

absl::Status Charge::Grow(int64_t more) {
  if (more == 0) return absl::OkStatus();
  const bool small = more <= Budget::kSmallCharge - bytes_;
  const int64_t limit = budget_->limit_ - (small ? 0 : budget_->reserve_);
  int64_t used = budget_->used_;
  do {
    if (more > limit - used) {
      const auto& [place, holders, setting, reason] = budget_->refusal_;
      return Failure(reason, more, " more bytes are needed on ", place, ", where ", holders,
                     " may hold ", limit, " in all (", setting, ")");
    }
  } while (!budget_->used_.compare_exchange_weak(used, used + more));
  bytes_ += more;
  return absl::OkStatus();
}

}  // namespace warpfold
