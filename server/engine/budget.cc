#include "server/engine/budget.h"

#include "absl/strings/str_cat.h"
#include "common/reason.h"

namespace warpfold {

absl::Status Charge::Resize(int64_t bytes) {
  const int64_t more = bytes - bytes_;
  if (more == 0) return absl::OkStatus();
  int64_t used = budget_->used_;
  do {
    if (more > budget_->limit_ - used) {
      const auto& [place, holders, setting] = budget_->names_;
      return Failure(Reason::kMemoryLimit, more, " more bytes are needed on ", place, ", where ",
                     holders, " hold ", used, " of ", budget_->limit_, " (", setting, ")");
    }
  } while (!budget_->used_.compare_exchange_weak(used, used + more));
  bytes_ = bytes;
  return absl::OkStatus();
}

}  // namespace warpfold
