// Reads what has changed in a tensor from its device, and writes it to the tensor's files.
#pragma once

#include <functional>
#include <memory>

#include "server/engine/disk/tensor_writer.h"
#include "server/engine/store/persistence.h"

namespace warpfold {

// Writes new files, or adds to the log, whichever is the less work. Nothing is synced yet. The
// change's source, if it has one, is from SavingSourceFor.
absl::StatusOr<std::unique_ptr<disk::TensorWriter>> WriteChange(disk::StateFolder& folder,
                                                                const Change& change,
                                                                Dispatcher& dispatcher);

// Passes on the chunks of `source`, and gives them to `writer` too. If that fails, it ends the
// stream with what `report` makes of the failure.
std::unique_ptr<SavingSource> SavingSourceFor(
    std::unique_ptr<disk::TensorWriter> writer, ChunkSource& source,
    std::function<absl::Status(const absl::Status&)> report);

}  // namespace warpfold
