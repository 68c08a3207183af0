// The folds that one list of reductions needs, built once and shared by the calls that ask for it.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "common/spec.h"
#include "server/fold/fold.h"
#include "server/fold/part.h"

namespace warpfold::fold {

// Safe to share between threads.
class FusedReductions {
 public:
  // How the signature of a recipe for segments or groups starts.
  static constexpr std::string_view kGrouped = "grouped;";

  // The arguments are those of Fuse.
  static absl::StatusOr<std::shared_ptr<const FusedReductions>> Make(
      std::span<const Reduction> reductions, std::span<const DType> inputs, bool empty_axis,
      bool grouped);

  // Elements to results, unless there are tables. Then it only gives the results' types.
  const Fold& whole() const { return whole_; }
  bool grouped() const { return signature_.starts_with(kGrouped); }
  bool has_tables() const { return has_tables_; }

  // Whether a block with so many outputs for each group may have Runs::kScattered.
  bool MayScatter(int64_t outputs) const {
    return outputs == 1 && !has_tables_ && !whole_.fragile();
  }

  // For a reduction that is spread over several kernels.
  const std::vector<Part>& parts() const;

  // Of a result, given the shape of the outputs, which a table adds an axis to.
  Layout LayoutOf(size_t result, Shape outputs, Order order) const;

  const std::vector<std::string>& labels() const { return labels_; }

  // For the caller, about reductions that are valid but probably not what was meant.
  const std::vector<std::string>& warnings() const { return warnings_; }

  // Text that says what a state means. It leaves out all that acts only when a state is finished.
  // Stored states hold it, so what it is for given reductions must never change.
  const std::string& signature() const { return signature_; }

 private:
  FusedReductions(Fold whole, std::span<const Reduction> reductions, bool grouped);

  const Fold whole_;
  std::vector<std::string> labels_;
  std::vector<std::string> warnings_;
  std::string signature_;
  const std::vector<Reduction> reductions_;
  const bool has_tables_;
  mutable std::once_flag split_;
  mutable std::vector<Part> parts_;  // Without tables, few calls need it, and it is made late.
};

// Building a fold takes longer than running a small one. Safe to share between threads.
class FusionCache {
 public:
  absl::StatusOr<std::shared_ptr<const FusedReductions>> Get(std::span<const Reduction> reductions,
                                                             std::span<const DType> inputs,
                                                             bool grouped = false);

 private:
  std::mutex mutex_;  // Guards all that follows.
  std::unordered_map<std::string, std::shared_ptr<const FusedReductions>> recipes_;
  size_t nodes_ = 0;
};

}  // namespace warpfold::fold
