// Reads the header of a partial state, wherever its bytes are.
#pragma once

#include <cstdint>

#include "server/engine/resources/device_tensor.h"
#include "server/engine/state/state_format.h"

namespace warpfold {

struct OpenedState {
  StateHeader header;
  int64_t header_bytes = 0;
  Memory fields;  // All that follows the header. On a device it is aligned for any load.
};

// A strided or offset view is first copied to `device`. This waits for the dispatcher.
absl::StatusOr<OpenedState> OpenState(Dispatcher& dispatcher, ManagedDevice& device,
                                      DeviceTensor state);

}  // namespace warpfold
