// Puts a tensor's log into a new file of its elements, while calls go on using the tensor.
//
// The elements are read a block at a time, each under a claim of its own, so the file may have some
// of the writes that came meanwhile. The new log starts with all of those, and replaying one that
// the file has already does no harm. Writers wait only while those few records are copied.
#pragma once

#include <stop_token>
#include <string>

#include "server/engine/disk/state_folder.h"
#include "server/engine/store/store.h"

namespace warpfold {

// Whether the log would take longer to load than the elements. So on average each change pays a
// fixed part of a compaction, however large its tensor is.
bool NeedsCompaction(const disk::TensorFiles& files);

// Does nothing if the tensor needs none, or is dropped or replaced meanwhile.
absl::Status Compact(disk::StateFolder& folder, Store& store, const std::string& name,
                     const std::stop_token& stop);

}  // namespace warpfold
