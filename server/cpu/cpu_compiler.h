#pragma once

#include <memory>

#include "server/device/device.h"

namespace warpfold {

// A compiler for the CPU that this process runs on. Its architecture is "cpu".
absl::StatusOr<std::unique_ptr<Compiler>> MakeCpuCompiler();

}  // namespace warpfold
