// The calls that act on one resident tensor. Engine describes them.
#pragma once

#include <optional>
#include <stop_token>

#include "common/request.h"
#include "server/engine/engine.h"
#include "server/engine/resources.h"
#include "server/engine/runner.h"
#include "server/engine/transfer.h"

namespace warpfold {

absl::StatusOr<TensorInfo> PutTensor(Resources& resources, Runner& runner, const Operand& tensor,
                                     const Destination& destination, Inflow& inflow);

// `array` is dense, and no write changes it.
Outflow OutflowOf(Array array, std::stop_token stop);

absl::StatusOr<Download> GetTensor(Store& store, Runner runner, const ResidentView& tensor);

absl::Status DropTensor(Store& store, const ResidentView& tensor,
                        std::optional<uint64_t> if_version, const std::stop_token& stop);

absl::StatusOr<TensorInfo> ReshapeTensor(Store& store, const ResidentView& tensor,
                                         const Shape& shape, std::optional<uint64_t> if_version,
                                         const std::stop_token& stop);

}  // namespace warpfold
