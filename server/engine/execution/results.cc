#include "server/engine/execution/results.h"

#include <utility>

#include "common/reason.h"
#include "common/status.h"
#include "server/engine/planning/validation.h"
#include "server/engine/store/transaction.h"

namespace warpfold {
namespace {

absl::StatusOr<int64_t> ReserveInReply(const ReduceRequest& request, const RequestPlan& plan,
                                       const ReplyRoom& room) {
  int64_t bytes = 0;
  for (size_t k = 0; k < plan.results.size(); ++k) {
    const TensorType& type = plan.results[k].type;
    if (!IsReturned(request, k)) continue;
    if (BytesOf(type) > room.bytes - bytes) {
      return Failure(Reason::kMessageTooLarge, "a result of shape ",
                     ShapeToString(type.layout.shape), " takes ", SizeOf(type.dtype),
                     " bytes an element; the reply has room for ", room.bytes - bytes,
                     " bytes (--max-message-bytes), and ReduceStream has no such limit");
    }
    bytes += BytesOf(type);
  }
  if (bytes > 0 && room.reserve) WF_RETURN_IF_ERROR(room.reserve(bytes));
  return bytes;
}

// Null if the state keeps the spec that it has. A request that only merges states into it need not
// name their axes or groups, so its spec is taken only for want of another.
std::shared_ptr<const RunningSpec> NewRunningSpec(const ReduceRequest& request,
                                                  const Store::Claim& claim) {
  const ResidentTensor* present = claim.Peek(request.running->name);
  if (request.inputs.empty() && present != nullptr && present->running_spec) return nullptr;
  return std::make_shared<const RunningSpec>(
      RunningSpec{request.spec, request.then, request.num_groups});
}

}  // namespace

absl::StatusOr<Results> Results::Reserve(const ReduceRequest& request, const RequestPlan& plan,
                                         const Operands& operands, ManagedDevices& devices,
                                         const ReplyRoom* room) {
  static const Destination kReturn;
  Results results;
  if (room != nullptr) {
    WF_ASSIGN_OR_RETURN(results.reply_bytes, ReserveInReply(request, plan, *room));
  }
  results.weight_faults.resize(plan.weight_checks.size());
  results.placements.resize(plan.results.size());
  for (size_t k = 0; k < plan.results.size(); ++k) {
    if (plan.results[k].in_reply) continue;
    WF_ASSIGN_OR_RETURN(
        results.placements[k],
        PlaceValue(request.destinations.empty() ? kReturn : request.destinations[k], operands.claim,
                   devices, *operands.device, plan.results[k].type));
  }
  if (plan.running_state_bytes) {
    const ResidentTensor* present = operands.claim.Peek(request.running->name);
    WF_ASSIGN_OR_RETURN(results.running_state,
                        operands.claim.store().quota().Allocate(
                            present ? *present->data.device() : *operands.device,
                            {DType::kU8, {{*plan.running_state_bytes}}}));
  }

  results.reply.results.resize(request.result_count());
  for (size_t k = 0; k < results.reply.results.size(); ++k) {
    Result& result = results.reply.results[k];
    result.label = request.partial ? "state" : plan.fused->labels()[k];
    result.returned = IsReturned(request, k);
    if (!result.returned) continue;
    const TensorType& type = plan.results[k].type;
    result.tensor = {type.dtype, type.layout, std::string(room ? BytesOf(type) : 0, '\0')};
  }
  return results;
}

void Results::BindTo(SectionRunner& runner) {
  for (size_t k = 0; k < placements.size(); ++k) {
    const std::string& bytes = reply.results[k].tensor.bytes;
    runner.Bind({BufferId::kReply, k}, Memory::OnHost(bytes.data(), std::ssize(bytes)));
    const Memory& value = placements[k].value.memory;
    if (value.owner != nullptr) runner.Bind({BufferId::kResult, k}, value);
  }
  if (running_state) runner.Bind({BufferId::kRunningState}, running_state->memory);
  if (weight_faults.empty()) return;
  runner.Bind({BufferId::kFaults}, Memory::OnHost(weight_faults.data(), std::ssize(weight_faults)));
}

void Results::ShortenState(int64_t bytes) {
  Tensor& state = reply.results.front().tensor;
  state.layout = placements.front().value.layout = {{bytes}};
  if (!state.bytes.empty()) state.bytes.resize(bytes);
}

absl::Status Results::Publish(const ReduceRequest& request, const Store::Claim& claim,
                              Dispatcher& dispatcher) {
  // Work in flight keeps the operands pinned, so it must end before any write is staged.
  WF_RETURN_IF_ERROR(dispatcher.Wait());
  Transaction transaction(claim, dispatcher);
  std::vector<std::pair<std::optional<TensorInfo>*, size_t>> staged;
  for (size_t k = 0; k < request.destinations.size(); ++k) {
    if (!request.destinations[k].resident()) continue;
    WF_ASSIGN_OR_RETURN(const size_t position,
                        transaction.Stage(request.destinations[k], placements[k]));
    staged.emplace_back(&reply.results[k].resident, position);
  }
  if (running_state) {
    staged.emplace_back(&reply.running, transaction.Stage(*request.running, *running_state,
                                                          NewRunningSpec(request, claim)));
  } else if (request.running) {
    reply.running = claim.Peek(request.running->name)->Describe();
  }
  WF_ASSIGN_OR_RETURN(const std::vector<TensorInfo> written, transaction.Commit());
  for (const auto& [info, position] : staged) *info = written[position];
  return absl::OkStatus();
}

}  // namespace warpfold
