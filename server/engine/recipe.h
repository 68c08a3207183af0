// The folds that one list of reductions needs, built once and shared by the calls that ask for it.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "common/spec.h"
#include "server/fold/fold.h"

namespace warpfold {

// Safe to share between threads.
class Recipe {
 public:
  // The steps of a reduction that is spread over several kernels.
  struct Steps {
    fold::Fold accumulate;  // Elements to a state.
    fold::Fold join;        // Two states to one.
    fold::Fold finish;      // A state to results.
  };

  Recipe(fold::Fold whole, std::span<const Reduction> reductions);

  // Elements to results.
  const fold::Fold& whole() const { return whole_; }
  const Steps& steps() const;

  const std::vector<std::string>& labels() const { return labels_; }

  // Text that says what a state means. It leaves out all that acts only when a state is finished.
  // Stored states hold it, so what it is for given reductions must never change.
  const std::string& signature() const { return signature_; }

 private:
  const fold::Fold whole_;
  std::vector<std::string> labels_;
  std::string signature_;
  mutable std::once_flag made_steps_;
  mutable std::optional<Steps> steps_;
};

// Building a fold takes longer than running a small one. Safe to share between threads.
class RecipeBook {
 public:
  absl::StatusOr<std::shared_ptr<const Recipe>> Get(std::span<const Reduction> reductions,
                                                    std::span<const DType> inputs);

 private:
  std::mutex mutex_;  // Guards all that follows.
  std::unordered_map<std::string, std::shared_ptr<const Recipe>> recipes_;
  size_t nodes_ = 0;
};

}  // namespace warpfold
