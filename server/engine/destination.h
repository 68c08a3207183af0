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

// The memory that a value needs on its way to a destination.
struct Room {
  Array value;                // To make it in. If it is stored on that station, it stays there.
  std::optional<Array> home;  // Where it moves to if it is stored on another.
};

// Checks that a value of this type and layout, made on `station`, can go to `destination`.
absl::StatusOr<Room> MakeRoom(const Destination& destination, const Store::Claim& claim,
                              Stations& stations, Station& station, DType dtype,
                              const Layout& layout);

}  // namespace warpfold
