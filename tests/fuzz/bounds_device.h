// A device whose kernels compute nothing, but abort if their plan would reach outside a buffer.
#pragma once

#include <memory>
#include <string>

#include "server/device/device.h"

namespace warpfold::fuzz {

// Its copies are real, and checked too. If it reads host memory, it plans as the CPU does, and
// leaves addresses outside its own buffers to ASan. If not, it plans as a GPU does, where the build
// has CUDA. It is for one calling thread.
std::unique_ptr<Device> MakeBoundsDevice(const std::string& name, bool reads_host_memory);

}  // namespace warpfold::fuzz
