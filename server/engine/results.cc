#include "server/engine/results.h"

#include <algorithm>
#include <utility>

#include "common/reason.h"
#include "common/status.h"
#include "server/engine/destination.h"
#include "server/engine/request.h"
#include "server/engine/writes.h"

namespace warpfold {

bool Results::wanted() const {
  const auto discards = [](const Destination& d) { return d.kind == Destination::kDiscard; };
  return !HasStates(request_) || setting_.keep_results || request_.destinations.empty() ||
         !std::ranges::all_of(request_.destinations, discards);
}

const Destination& Results::DestinationOf(size_t result) const {
  static const Destination kReturn;
  return request_.destinations.empty() ? kReturn : request_.destinations[result];
}

absl::Status Results::Reserve(const Description& description) {
  const StateHeader& header = description.header();
  const fold::FusedReductions& recipe = *description.recipe();
  if (wanted()) WF_RETURN_IF_ERROR(ReserveValues(header, recipe));
  if (!request_.running || !WritesRunningState(request_)) return absl::OkStatus();

  const Resident* present = sources_.running();
  Station& station = present != nullptr ? *present->array.base.station : sources_.station();
  WF_ASSIGN_OR_RETURN(const int64_t size, PackedSize(header, recipe));
  WF_ASSIGN_OR_RETURN(running_state_,
                      Array::Allocate(station, Pool::kResident, DType::kU8, {{size}}));
  return absl::OkStatus();
}

absl::Status Results::ReserveValues(const StateHeader& header,
                                    const fold::FusedReductions& recipe) {
  std::vector<TensorType> types;
  if (request_.partial) {
    WF_ASSIGN_OR_RETURN(const int64_t size, PackedSize(header, recipe));
    types.push_back({DType::kU8, {{size}}});
  }
  for (size_t k = types.size(); k < count(); ++k) {
    types.push_back(
        {recipe.whole().outputs()[k].dtype, recipe.LayoutOf(k, header.shape, request_.spec.order)});
  }

  int64_t returned = 0;
  for (size_t k = 0; k < count(); ++k) {
    if (DestinationOf(k).kind != Destination::kReturn) continue;
    const auto& [dtype, layout] = types[k];
    const int64_t elements = *ElementCount(layout.shape);
    if (elements > (setting_.returnable_bytes - returned) / SizeOf(dtype)) {
      return Failure(Reason::kMessageTooLarge, "a result of shape ", ShapeToString(layout.shape),
                     " takes ", SizeOf(dtype), " bytes an element; the reply has room for ",
                     setting_.returnable_bytes - returned,
                     " bytes (--max-message-bytes), and ReduceStream has no such limit");
    }
    returned += elements * SizeOf(dtype);
  }
  if (returned > 0 && setting_.reserve_reply) WF_RETURN_IF_ERROR(setting_.reserve_reply(returned));
  for (size_t k = 0; k < count(); ++k) {
    WF_ASSIGN_OR_RETURN(Room room, MakeRoom(DestinationOf(k), sources_.claim(), resources_.stations,
                                            sources_.station(), types[k].dtype, types[k].layout));
    values_.push_back(std::move(room.value));
    homes_.push_back(std::move(room.home));
  }
  return absl::OkStatus();
}

absl::StatusOr<Outcome> Results::Deliver(Runner& runner, const fold::FusedReductions& recipe) {
  Outcome outcome;
  Writes writes(resources_, runner, sources_.claim());
  std::vector<std::pair<std::optional<TensorInfo>*, size_t>> staged;
  std::vector<Result>& results = outcome.reply.results;
  results.resize(count());
  outcome.reply.warnings = recipe.warnings();
  for (size_t k = 0; k < results.size(); ++k) {
    const Destination& destination = DestinationOf(k);
    results[k].label = request_.partial ? "state" : recipe.labels()[k];
    results[k].returned = destination.kind == Destination::kReturn;
    if (results[k].returned) results[k].tensor = {values_[k].dtype, values_[k].layout};
    if (!destination.resident()) continue;
    WF_ASSIGN_OR_RETURN(const size_t position,
                        writes.Stage(destination, Room{values_[k], homes_[k]}));
    staged.emplace_back(&results[k].resident, position);
    if (setting_.keep_results) values_[k].block = Pin(std::move(values_[k].block));
  }
  if (running_state_) {
    staged.emplace_back(&outcome.reply.running,
                        writes.Stage(*request_.running, *std::move(running_state_)));
  } else if (const Resident* running = sources_.running()) {
    outcome.reply.running = running->Describe();
  }

  WF_ASSIGN_OR_RETURN(const std::vector<TensorInfo> written, writes.Commit());
  for (const auto& [info, position] : staged) *info = written[position];
  outcome.results = std::move(values_);
  return outcome;
}

}  // namespace warpfold
