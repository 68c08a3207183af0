// What a request comes to once its operands are found: a problem, a recipe, and states to merge.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "server/engine/accumulator.h"
#include "server/engine/sources.h"

namespace warpfold {

// For one thread at a time. The arguments must outlive it.
class Description {
 public:
  Description(Resources& resources, Runner& runner, const ReduceRequest& request,
              const Sources& sources)
      : resources_(resources), runner_(runner), request_(request), sources_(sources) {}

  // Checks all that the sources show so far, so a stream needs it both before and after.
  absl::Status Update();

  // Of the inputs, if there are any. An extent that is not known yet is 0.
  const Problem& problem() const { return problem_; }

  // The rank if no axis is reduced.
  size_t first_reduced() const;

  // Of the inputs and all the states together.
  const StateHeader& header() const { return header_; }

  // Null while there are only states that are still to come. It never changes after that.
  const fold::FusedReductions* recipe() const { return recipe_.get(); }

  // Whether the recipe and the results' shape are known.
  bool complete() const { return recipe_ != nullptr && shape_known(); }

  // Hands over the request's states, and then the running state.
  std::vector<PackedState> TakeStates() { return std::exchange(states_, {}); }

 private:
  absl::Status DescribeInputs();
  absl::Status DescribeGroups(const Array& keys);
  absl::Status DescribeRunningState();
  absl::Status Adopt(const Array& bytes);
  absl::Status ChooseRecipe(bool grouped);

  bool open_ended() const;
  bool shape_known() const { return !open_ended() || problem_.reduced[0]; }

  Resources& resources_;
  Runner& runner_;
  const ReduceRequest& request_;
  const Sources& sources_;

  Problem problem_;
  StateHeader header_;
  std::shared_ptr<const fold::FusedReductions> recipe_;
  std::vector<PackedState> states_;
};

}  // namespace warpfold
