// Finds a request's operands, picks its device, and sums both up for the planner.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "server/engine/planning/request_plan.h"
#include "server/engine/store/operand.h"

namespace warpfold {

// The names that a request writes to, and if asked those that its operands read.
absl::StatusOr<Store::Needs> NeedsOf(const ReduceRequest& request, bool with_operands);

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

  // Fills in all the facts about operands and destinations, and `merged`. Streamed states are left
  // unread until they have `arrived`.
  absl::Status Describe(const ReduceRequest& request, Dispatcher& dispatcher, bool arrived,
                        RequestFacts& facts);

  // An input, a state or the keys, by its number in a stream.
  DeviceTensor& at(int number);

  Store::Claim claim;
  OperandResolver resolver;
  std::unique_ptr<ManagedDevice, LeaveDevice> device;  // Counted as busy with this request.
  std::vector<DeviceTensor> inputs;
  std::vector<DeviceTensor> states;
  std::optional<DeviceTensor> keys;
  std::vector<Memory> merged;  // The fields of each of RequestFacts::states.
};

}  // namespace warpfold
