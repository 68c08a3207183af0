#include "server/engine/sources.h"

#include <algorithm>
#include <utility>

#include "common/status.h"
#include "server/engine/destination.h"
#include "server/engine/request.h"

namespace warpfold {

Sources::Sources(Resources& resources, const ReduceRequest& request, const EarlierSteps* steps)
    : resources_(resources),
      request_(request),
      resolver_(resources.regions, steps),
      awaiting_(AnyOperand(request, IsStreamed)) {}

Sources::~Sources() {
  if (station_ != nullptr) --station_->requests;
}

absl::Status Sources::Locate(const std::stop_token& stop) {
  WF_RETURN_IF_ERROR(Claim(/*with_operands=*/true, stop));
  inputs.resize(request_.inputs.size());
  states.resize(request_.states.size());
  if (request_.segments || request_.groups) keys.emplace();
  WF_RETURN_IF_ERROR(TryEachOperand(request_, [&](const Operand& given, int number) {
    WF_ASSIGN_OR_RETURN(operand(number), resolver_.Resolve(given, claim_));
    return absl::OkStatus();
  }));
  WF_ASSIGN_OR_RETURN(station_, ChooseStation());
  ++station_->requests;
  return absl::OkStatus();
}

Array& Sources::operand(int number) {
  if (number < kMaxInputs) return inputs[number];
  return number - kMaxInputs < std::ssize(states) ? states[number - kMaxInputs] : *keys;
}

absl::Status Sources::EndStream(const std::stop_token& stop) {
  awaiting_ = false;
  return Claim(/*with_operands=*/false, stop);
}

absl::Status Sources::EndReading() {
  inputs.clear();
  states.clear();
  keys.reset();
  return resolver_.CheckRegions();
}

const Resident* Sources::running() const {
  return request_.running ? claim_.Peek(request_.running->name) : nullptr;
}

absl::Status Sources::Claim(bool with_operands, const std::stop_token& stop) {
  WF_ASSIGN_OR_RETURN(Store::Needs needs, NeedsOf(request_, with_operands));
  WF_ASSIGN_OR_RETURN(claim_, resources_.store.Acquire(std::move(needs), stop));
  if (!request_.running) return absl::OkStatus();
  return claim_.CheckVersion(request_.running->name, request_.running->if_version);
}

// The first of these wins: an operand's, the running state's, a destination's, the least busy.
absl::StatusOr<Station*> Sources::ChooseStation() const {
  Station* chosen = nullptr;
  const auto prefer = [&](Station* station) { chosen = chosen != nullptr ? chosen : station; };
  for (const Array& input : inputs) prefer(input.base.station);
  for (const Array& state : states) prefer(state.base.station);
  if (const Resident* state = running()) prefer(state->array.base.station);
  for (const Destination& destination : request_.destinations) {
    WF_ASSIGN_OR_RETURN(Station * station, StationOf(destination, claim_, resources_.stations));
    prefer(station);
  }
  prefer(&*std::ranges::min_element(resources_.stations, {},
                                    [](const Station& s) { return s.requests.load(); }));
  return chosen;
}

}  // namespace warpfold
