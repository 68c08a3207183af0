// The rules for where a result or an upload may go. Nothing here changes a tensor.
#pragma once

#include <optional>
#include <span>

#include "common/request.h"
#include "server/engine/array.h"
#include "server/engine/store.h"

namespace warpfold {

// Checks what does not depend on any tensor, and adds the names that the destinations write to.
absl::Status AddNeeds(std::span<const Destination> destinations, Store::Needs& needs);

absl::Status CheckTimeToLive(std::optional<double> seconds);

// The tensor that a destination writes, adds or appends to, which is null for the other kinds.
// Checks `if_version`.
absl::StatusOr<const Resident*> TargetOf(const Destination& destination, const Store::Claim& claim);

// The elements of `target` that would take a value of this type and shape.
absl::StatusOr<Array> Aim(const Destination& destination, const Resident& target, DType dtype,
                          const Shape& shape);

// The station that a destination's tensor is on or is meant for, or null if any will do.
absl::StatusOr<Station*> StationOf(const Destination& destination, const Store::Claim& claim,
                                   Stations& stations);

// Checks that a value of this type and layout can go to `destination`, and gives memory on
// `station` to make it in. If the value is to be stored there, that memory can be the tensor's.
absl::StatusOr<Array> MakeRoom(const Destination& destination, const Store::Claim& claim,
                               Station& station, DType dtype, const Layout& layout);

}  // namespace warpfold
