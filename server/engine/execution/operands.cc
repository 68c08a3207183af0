#include "server/engine/execution/operands.h"

#include <algorithm>
#include <utility>

#include "common/status.h"
#include "server/base/overloaded.h"
#include "server/engine/planning/validation.h"
#include "server/engine/state/open_state.h"
#include "server/engine/store/destination.h"

namespace warpfold {
namespace {

// Null if the request has no running state, or that does not exist yet.
const ResidentTensor* RunningStateOf(const ReduceRequest& request, const Store::Claim& claim) {
  return request.running ? claim.Peek(request.running->name) : nullptr;
}

// The first of these wins: an operand's, the running state's, a destination's, the least busy.
absl::StatusOr<ManagedDevice*> ChooseDevice(const ReduceRequest& request, const Operands& operands,
                                            ManagedDevices& devices) {
  ManagedDevice* chosen = nullptr;
  const auto prefer = [&](ManagedDevice* device) { chosen = chosen != nullptr ? chosen : device; };
  for (const DeviceTensor& input : operands.inputs) prefer(input.device());
  for (const DeviceTensor& state : operands.states) prefer(state.device());
  if (const auto* running = RunningStateOf(request, operands.claim)) prefer(running->data.device());
  for (const Destination& destination : request.destinations) {
    WF_ASSIGN_OR_RETURN(ManagedDevice * device, DeviceFor(destination, operands.claim, devices));
    prefer(device);
  }
  prefer(&*std::ranges::min_element(devices, {},
                                    [](const ManagedDevice& d) { return d.requests.load(); }));
  return chosen;
}

// Memory that the device's kernels cannot read in place counts as another device's, so it is
// copied.
Location LocationOf(const Memory& memory, const ManagedDevice& device) {
  if (memory.on_host) return Location::kHost;
  return IsInPlace(memory, device) ? Location::kDevice : Location::kOtherDevice;
}

bool IsOfReductions(const StateKind& kind, std::span<const Reduction> reductions) {
  const bool grouped = kind.signature.starts_with(fold::FusedReductions::kGrouped);
  return kind.signature == fold::FusedReductions::SignatureOf(reductions, grouped);
}

}  // namespace

absl::StatusOr<Store::Needs> NeedsOf(const ReduceRequest& request, bool with_operands) {
  Store::Needs needs;
  if (const std::optional<RunningState>& running = request.running) {
    WF_RETURN_IF_ERROR(Within("running", CheckTensorName(running->name)));
    WF_RETURN_IF_ERROR(Within("running", CheckTimeToLive(running->ttl_seconds)));
    needs[running->name] = WritesRunningState(request) ? Use::kReplace : Use::kRead;
  }
  WF_RETURN_IF_ERROR(Within("destinations", AddNeeds(request.destinations, needs)));
  if (with_operands) {
    ForEachOperand(request, [&](const Operand& operand, int) { AddNeed(operand, needs); });
  }
  return needs;
}

absl::Status CheckRunningState(const ReduceRequest& request, const Store::Claim& claim) {
  if (!request.running) return absl::OkStatus();
  const RunningState& running = *request.running;
  WF_RETURN_IF_ERROR(CheckCanPersist(running.persist, claim.store()));
  if (running.id != 0) {
    WF_RETURN_IF_ERROR(
        Within("running", claim.Find({.name = running.name, .id = running.id}).status()));
  }
  return claim.CheckVersion(running.name, running.if_version);
}

OperandType PredictType(const Operand& operand, const Store& store, ManagedDevices& devices,
                        const ManagedDevice*& device) {
  const auto resident = [&](const ResidentView& view) -> OperandType {
    const TensorInfo info = store.Stat(view.name).value_or(TensorInfo());
    const ManagedDevice* home = info.device.empty() ? device : *FindDevice(devices, info.device);
    if (device == nullptr) device = home;
    return {{info.dtype, view.view.value_or(Layout{info.shape})},
            home == device ? Location::kDevice : Location::kOtherDevice};
  };
  const auto on_host = [](DType dtype, const Layout& layout) {
    return OperandType{{dtype, layout}, Location::kHost};
  };
  const auto shared = [](const SharedView& view) {
    return OperandType{{view.dtype, view.layout},
                       IsOnGpu(view) ? Location::kDevice : Location::kHost};
  };
  return std::visit(
      Overloaded{resident, shared,
                 [&](const TensorView& view) { return on_host(view.dtype, view.layout); },
                 [](const StepResult& step) {
                   return OperandType{{.layout = step.view.value_or(Layout())}};
                 },
                 [](const Streamed&) { return OperandType(); }},
      operand);
}

absl::StatusOr<Operands> Operands::Resolve(const ReduceRequest& request, Store::Claim claim,
                                           const Regions& regions, const EarlierSteps* steps,
                                           ManagedDevices& devices) {
  WF_RETURN_IF_ERROR(CheckRunningState(request, claim));
  Operands operands = {std::move(claim), OperandResolver(regions, steps)};
  operands.inputs.resize(request.inputs.size());
  operands.states.resize(request.states.size());
  if (KeysOf(request)) operands.keys.emplace();
  WF_RETURN_IF_ERROR(TryEachOperand(request, [&](const Operand& given, int number) {
    WF_ASSIGN_OR_RETURN(operands.at(number), operands.resolver.Resolve(given, operands.claim));
    return absl::OkStatus();
  }));
  WF_ASSIGN_OR_RETURN(ManagedDevice * device, ChooseDevice(request, operands, devices));
  ++device->requests;
  operands.device.reset(device);
  return operands;
}

absl::Status Operands::ReadFacts(const ReduceRequest& request, Dispatcher& dispatcher,
                                 bool data_pending, RequestFacts& facts) {
  // A streamed tensor that is needed whole is gathered on the device.
  const auto type_of = [&](const Operand& given, const DeviceTensor& tensor) {
    return OperandType{tensor,
                       IsStreamed(given) ? Location::kDevice : LocationOf(tensor.memory, *device)};
  };
  for (size_t k = 0; k < inputs.size(); ++k)
    facts.inputs.push_back(type_of(request.inputs[k], inputs[k]));
  if (keys) facts.keys = type_of(*KeysOf(request), *keys);
  facts.counted_groups = counted_groups;
  facts.working_bytes = device->working_limit();
  for (const Destination& destination : request.destinations) {
    WF_ASSIGN_OR_RETURN(const ResidentTensor* target, TargetOf(destination, claim));
    facts.target_dtypes.push_back(target ? std::optional(target->data.dtype) : std::nullopt);
  }

  const ResidentTensor* running = RunningStateOf(request, claim);
  if (request.running && inputs.empty() && states.empty()) {
    WF_RETURN_IF_ERROR(claim.Find({request.running->name}).status());
  }
  merged.clear();
  std::shared_ptr<const StateKind> first;
  for (size_t k = 0; k < states.size() + (running != nullptr ? 1 : 0); ++k) {
    if (k < states.size() && IsStreamed(request.states[k]) && data_pending) {
      facts.states.emplace_back();
      continue;
    }
    if (dispatcher.stop().stop_requested())
      return absl::CancelledError("the call ended in its states");
    absl::StatusOr<OpenedState> state =
        OpenState(dispatcher, *device, k < states.size() ? states[k] : running->data);
    if (!state.ok()) return Within(StateName(request, k), state.status());
    auto& [header, bytes, body] = *state;
    const StateKind& kind = header;
    const StateContents& contents = header;
    const bool is_first = first == nullptr;
    if (is_first) first = std::make_shared<StateKind>(kind);
    facts.states.push_back({first, contents, bytes, body.bytes, LocationOf(body, *device)});
    merged.push_back({std::move(body), contents});
    if (is_first ? IsOfReductions(kind, request.last_spec().reductions) : kind == *first) continue;
    // Headers can take megabytes, and planning will refuse this one or the first, so read no more.
    facts.states.back().kind = std::make_shared<StateKind>(kind);
    break;
  }
  return absl::OkStatus();
}

void Operands::BindTo(SectionRunner& runner) const {
  for (size_t k = 0; k < inputs.size(); ++k) runner.Bind({BufferId::kInput, k}, inputs[k].memory);
  if (keys) runner.Bind({BufferId::kKeys, kMaxInputs}, keys->memory);
}

DeviceTensor& Operands::at(int number) {
  if (number < kMaxInputs) return inputs[number];
  return number - kMaxInputs < std::ssize(states) ? states[number - kMaxInputs] : *keys;
}

}  // namespace warpfold
