// Brings the tensors of a state folder back into memory, at the start.
#pragma once

#include <stop_token>
#include <vector>

#include "server/engine/disk/state_folder.h"
#include "server/engine/store/namespaces.h"

namespace warpfold {

// Each tensor goes to its own device, or if that is gone or full to the one with the most room.
// Those that have expired are erased, and those that are damaged are set aside. If the rest do not
// all fit, this fails and they stay on disk: without them, callers would take them for lost.
absl::Status LoadTensors(disk::StateFolder& folder, std::vector<disk::Entry> entries,
                         Namespaces& namespaces, ManagedDevices& devices,
                         const std::stop_token& stop);

}  // namespace warpfold
