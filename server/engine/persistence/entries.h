// Converts between a resident tensor and its entry in the catalogue.
#pragma once

#include "server/engine/disk/catalogue.h"
#include "server/engine/store/store.h"

namespace warpfold {

// The tensor has its `files`.
absl::StatusOr<disk::Entry> EntryOf(const Store& store, const ResidentTensor& tensor);

// The tensor has its type, but no memory yet. Its time to live may have ended.
absl::StatusOr<ResidentTensor> TensorOf(const disk::Entry& entry);

}  // namespace warpfold
