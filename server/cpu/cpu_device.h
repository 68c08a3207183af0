#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/device/device.h"

namespace warpfold {

// The device "cpu", on `threads` threads, or on as many as the process may use if that is 0. Those
// are the caller's and oneTBB's workers, so each further caller at once adds one. oneTBB has one
// set of workers, so the lowest count among a process's open devices holds for them all.
//
// With a `design`, such as "znver5", kernels are tuned for that CPU in place of this one.
absl::StatusOr<std::unique_ptr<Device>> OpenCpuDevice(
    int threads, const std::optional<std::string>& design = std::nullopt);

}  // namespace warpfold
