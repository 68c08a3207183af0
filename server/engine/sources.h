// What a reduction holds while it runs: its names, its operands, and its place at a station.
#pragma once

#include <optional>
#include <stop_token>
#include <vector>

#include "common/request.h"
#include "server/engine/operand.h"
#include "server/engine/resources.h"

namespace warpfold {

// For one thread at a time. The arguments must outlive it.
class Sources {
 public:
  Sources(Resources& resources, const ReduceRequest& request, const EarlierSteps* steps);
  Sources(const Sources&) = delete;
  ~Sources();

  // Claims the request's names, finds its operands, and picks a station. Call it once, and first.
  absl::Status Locate(const std::stop_token& stop);

  // A caller sets the pace of a stream, so nobody is made to wait for one: the claim is given up
  // while it lasts, and the operands must be pinned. Afterwards only what is written is claimed.
  void BeginStream() { claim_ = {}; }
  absl::Status EndStream(const std::stop_token& stop);

  // Lets go of the operands, whose pins would make the call copy a tensor that it writes to. Fails
  // if what was read from them cannot be trusted.
  absl::Status EndReading();

  // Whether chunks are still to come.
  bool awaiting() const { return awaiting_; }

  const Store::Claim& claim() const { return claim_; }
  Station& station() const { return *station_; }

  // Null if the request has no running state, or that does not exist yet.
  const Resident* running() const;

  std::vector<Array> inputs;
  std::vector<Array> states;
  std::optional<Array> keys;  // The offsets of segments, or the ids of groups.

  // One of the above, by its number in a stream.
  Array& operand(int number);

 private:
  absl::Status Claim(bool with_operands, const std::stop_token& stop);
  absl::StatusOr<Station*> ChooseStation() const;

  Resources& resources_;
  const ReduceRequest& request_;
  Resolver resolver_;
  bool awaiting_;
  Store::Claim claim_;
  Station* station_ = nullptr;
};

}  // namespace warpfold
