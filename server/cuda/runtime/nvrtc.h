// NVIDIA's run-time compiler. It needs no GPU.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace warpfold::cuda {

struct Binary {
  std::string cubin;
  std::string ptx;
  std::string report;  // What the assembler says of registers, stack and spills.
};

// FAILED_PRECONDITION if NVRTC is not installed, INVALID_ARGUMENT if it does not know `arch`.
absl::Status CheckArch(int arch);

// Compiles `source`, which may include the KernelHeaders, for sm_<arch>. Safe on any thread.
absl::StatusOr<Binary> Compile(const std::string& source, int arch);

}  // namespace warpfold::cuda
