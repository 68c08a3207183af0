// Finds a request's operands, picks its device, and sums both up for the planner.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "server/engine/execution/section_runner.h"
#include "server/engine/planning/request_plan.h"
#include "server/engine/store/operand.h"

namespace warpfold {

// The names that a request writes to, and if asked those that its operands read.
absl::StatusOr<Store::Needs> NeedsOf(const ReduceRequest& request, bool with_operands);

// Checks the running state's id, version and persistence. Call it after each claim on those.
absl::Status CheckRunningState(const ReduceRequest& request, const Store::Claim& claim);

// The type that an operand has now, or is given, with f32 standing in where neither says. Sets
// `device` to the operand's, unless it is set.
OperandType PredictType(const Operand& operand, const Store& store, ManagedDevices& devices,
                        const ManagedDevice*& device);

// What a request holds while it runs.
struct Operands {
  struct LeaveDevice {
    void operator()(ManagedDevice* device) const { --device->requests; }
  };

  // `claim` is for NeedsOf the request. `steps` is null outside a batch.
  static absl::StatusOr<Operands> Resolve(const ReduceRequest& request, Store::Claim claim,
                                          const Regions& regions, const EarlierSteps* steps,
                                          ManagedDevices& devices);

  // Fills in the facts about operands and destinations, and `merged`. It reads the headers of
  // states, which may wait for the device, but not of streamed ones while `data_pending`.
  absl::Status ReadFacts(const ReduceRequest& request, Dispatcher& dispatcher, bool data_pending,
                         RequestFacts& facts);

  // An input, a state or the keys, by its number in a stream.
  DeviceTensor& at(int number);

  // Gives the runner the inputs and the keys.
  void BindTo(SectionRunner& runner) const;

  Store::Claim claim;
  OperandResolver resolver;
  std::unique_ptr<ManagedDevice, LeaveDevice> device;  // Counted as busy with this request.
  std::vector<DeviceTensor> inputs;
  std::vector<DeviceTensor> states;
  std::optional<DeviceTensor> keys;
  int64_t counted_groups = 1;       // As in RequestFacts.
  std::vector<MergedState> merged;  // One for each of RequestFacts::states.
};

}  // namespace warpfold
