// The work in a whole stream or batch, so that too much is refused before any of it is done. Each
// figure is in seconds at the device's peak rate.
#pragma once

#include <span>
#include <stop_token>

#include "common/request.h"
#include "server/engine/resources.h"

namespace warpfold {

double LeastSeconds(const Station& station, const fold::Fold& fold,
                    std::span<const TensorType> inputs, const Problem& problem,
                    const Tuning& tuning);

// Leaves out the steps that are small or will fail, and takes an input whose shape only running the
// batch would show for a scalar. After a stop it leaves out the rest too.
double LeastSeconds(Resources& resources, std::span<const absl::StatusOr<ReduceRequest>> steps,
                    const std::stop_token& stop);

}  // namespace warpfold
