// Runs a task whose groups are scattered. Each slice of the axis updates a state for every group,
// and the slices' states are merged in order.
#pragma once

#include "server/cpu/drivers/driver.h"

namespace warpfold::cpu {

// On the terms of Drive.
void DriveScatter(tbb::task_arena& arena, const Steps& steps, const Task& task,
                  std::span<const Address> inputs, std::span<const Address> outputs,
                  const std::stop_token& stop);

// The most memory that it takes.
int64_t ScatterBytes(const Task& task, int64_t threads);

}  // namespace warpfold::cpu
