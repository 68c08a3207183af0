// The rules for where a result or an upload may go. Nothing here changes a tensor.
#pragma once

#include <optional>
#include <span>

#include "common/request.h"
#include "server/engine/resources/device_tensor.h"
#include "server/engine/store/store.h"

namespace warpfold {

// Checks what does not depend on any tensor, and adds the names that the destinations write to.
absl::Status AddNeeds(std::span<const Destination> destinations, Store::Needs& needs);

absl::Status CheckTimeToLive(std::optional<double> seconds);

// Refuses `persist` on a server that has no state folder.
absl::Status CheckCanPersist(bool persist, const Store& store);

// The tensor that a destination writes, adds or appends to, which is null for the other kinds.
// Checks `if_version`.
absl::StatusOr<const ResidentTensor*> TargetOf(const Destination& destination,
                                               const Store::Claim& claim);

// The elements of `target` that would take a value of this type and shape.
absl::StatusOr<DeviceTensor> TargetElements(const Destination& destination,
                                            const ResidentTensor& target, DType dtype,
                                            const Shape& shape);

// The device that a destination's tensor is on or is meant for, or null if any will do.
absl::StatusOr<ManagedDevice*> DeviceFor(const Destination& destination, const Store::Claim& claim,
                                         ManagedDevices& devices);

// The memory that a value needs on its way to a destination.
struct Placement {
  DeviceTensor value;  // Where it is computed. If it is stored, it usually stays here.
  std::optional<DeviceTensor> home;  // Where it is copied to, if it is stored on another device.
};

// Checks that a value of this type, computed on `device`, can go to `destination`, and allocates.
absl::StatusOr<Placement> PlaceValue(const Destination& destination, const Store::Claim& claim,
                                     ManagedDevices& devices, ManagedDevice& device,
                                     const TensorType& type);

}  // namespace warpfold
