// The calls that act on one resident tensor. Engine describes them.
#pragma once

#include <memory>
#include <optional>
#include <stop_token>

#include "common/request.h"
#include "server/engine/regions/regions.h"
#include "server/engine/store/store.h"
#include "server/engine/streaming/chunk_source.h"

namespace warpfold {

absl::StatusOr<TensorInfo> PutTensor(Store& store, const Regions& regions, ManagedDevices& devices,
                                     Dispatcher& dispatcher, const Operand& tensor,
                                     const Destination& destination, ChunkSource& source);

absl::StatusOr<Download> GetTensor(Store& store, std::shared_ptr<Dispatcher> dispatcher,
                                   const ResidentView& tensor);

absl::Status DropTensor(Store& store, const ResidentView& tensor,
                        std::optional<uint64_t> if_version, const std::stop_token& stop);

absl::StatusOr<TensorInfo> ReshapeTensor(Store& store, Dispatcher& dispatcher,
                                         const ResidentView& tensor, const Shape& shape,
                                         std::optional<uint64_t> if_version);

}  // namespace warpfold
