// Runs a task that has a table. Generated code describes a block of elements, each as a state of
// its own, and plain code collects them. Neither kind of table depends on the order of that.
#pragma once

#include "server/cpu/drivers/driver.h"

namespace warpfold::cpu {

// On the terms of Drive.
void DriveTable(tbb::task_arena& arena, const Steps& steps, const Task& task,
                std::span<const Address> inputs, std::span<const Address> outputs,
                const std::stop_token& stop);

}  // namespace warpfold::cpu
