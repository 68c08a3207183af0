// The regions that are this process's GPU memory. A server's kernels are not ordered with this
// process's own, so a call that reads such a region must first wait for the work that writes it.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <variant>

#include "common/request.h"

namespace warpfold::internal {

// Safe to share between threads.
class GpuRegions {
 public:
  using Synchronize = std::function<absl::Status()>;

  void Add(const std::string& region, Synchronize synchronize) {
    const std::lock_guard lock(mutex_);
    regions_[region] = std::move(synchronize);
  }

  void Remove(const std::string& region) {
    const std::lock_guard lock(mutex_);
    regions_.erase(region);
  }

  // These return at once for operands that lie in no such region.
  absl::Status AwaitWriters(const Operand& operand) const {
    const auto* view = std::get_if<SharedView>(&operand);
    const Synchronize synchronize = view == nullptr ? nullptr : Find(view->region);
    return synchronize ? synchronize() : absl::OkStatus();
  }
  absl::Status AwaitWriters(const ReduceRequest& request) const {
    return TryEachOperand(request,
                          [this](const Operand& operand, int) { return AwaitWriters(operand); });
  }

 private:
  Synchronize Find(const std::string& region) const {
    const std::lock_guard lock(mutex_);
    const auto found = regions_.find(region);
    return found == regions_.end() ? nullptr : found->second;
  }

  mutable std::mutex mutex_;
  std::map<std::string, Synchronize> regions_;  // Guarded by mutex_.
};

}  // namespace warpfold::internal
