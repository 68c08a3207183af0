// What a caller may do. Whatever is not named here as harmless needs full access.
#pragma once

#include "absl/status/status.h"
#include "common/request.h"
#include "server/metrics/metrics.h"

namespace warpfold {

enum class Access { kReadOnly, kFull };

// PERMISSION_DENIED for a method that exists to change something.
absl::Status Permit(Access access, Method method);

// The same for one request of Reduce, ReduceStream or Batch.
absl::Status Permit(Access access, const ReduceRequest& request);

// Whether it can change a resident tensor or a running state.
bool Writes(const ReduceRequest& request);

}  // namespace warpfold
