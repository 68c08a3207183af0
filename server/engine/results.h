// What a reduction makes: the memory for it, and its way to the caller or to resident tensors.
#pragma once

#include <optional>
#include <vector>

#include "server/engine/description.h"
#include "server/engine/reduction.h"
#include "server/engine/sources.h"

namespace warpfold {

// For one thread at a time. The arguments must outlive it.
class Results {
 public:
  Results(Resources& resources, const ReduceRequest& request, const Setting& setting,
          const Sources& sources)
      : resources_(resources), request_(request), setting_(setting), sources_(sources) {}

  // A state that only takes data in is not finished, and so is never too empty for that.
  bool wanted() const;

  // Checks the destinations, and allocates all that they need. `description` is complete.
  absl::Status Reserve(const Description& description);

  // Where to make the results, if they are wanted, and the running state, if it changes.
  const std::vector<Array>& values() const { return values_; }
  const std::optional<Array>& running_state() const { return running_state_; }

  // Writes to resident tensors, all at once. Call it last.
  absl::StatusOr<Outcome> Deliver(Runner& runner, const fold::FusedReductions& recipe);

 private:
  size_t count() const { return request_.partial ? 1 : request_.spec.reductions.size(); }
  const Destination& DestinationOf(size_t result) const;
  absl::Status ReserveValues(const StateHeader& header, const fold::FusedReductions& recipe);

  Resources& resources_;
  const ReduceRequest& request_;
  const Setting& setting_;
  const Sources& sources_;
  std::vector<Array> values_;
  std::vector<std::optional<Array>> homes_;  // As in Room.
  std::optional<Array> running_state_;
};

}  // namespace warpfold
