#include "server/cuda/driver.h"

#include <algorithm>
#include <array>

namespace warpfold::cuda {
namespace {

absl::StatusOr<Driver> Load() {
  WF_ASSIGN_OR_RETURN(const Library library, Library::Open("libcuda.so.1"));
  Driver api;
  WF_DRIVER_FUNCTIONS(WF_BIND_FUNCTION)
  return api;
}

const absl::StatusOr<Driver>& Loaded() {
  static const auto* const kDriver =
      new absl::StatusOr<Driver>(Within("cannot use the CUDA driver", Load()));
  return *kDriver;
}

absl::StatusCode CodeOf(CUresult error) {
  // Uncorrectable errors of memory and NVLink, and those that cuda.h says ruin the context or the
  // process. Older toolkits lack some of the names.
  constexpr std::array kFatal = {214, 220, 226, 700, 702, 710, 714, 715,
                                 716, 717, 718, 719, 721, 810, 911};
  if (std::ranges::count(kFatal, static_cast<int>(error)) > 0)
    return absl::StatusCode::kUnavailable;
  return error == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                           : absl::StatusCode::kInternal;
}

}  // namespace

absl::Status OpenDriver() {
  WF_RETURN_IF_ERROR(Loaded().status());
  return WF_CUDA(cuInit, 0);
}

const Driver& TheDriver() { return Loaded().value(); }

absl::Status ToStatus(const char* function, CUresult result) {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* name = nullptr;
  const char* text = nullptr;
  TheDriver().cuGetErrorName(result, &name);
  TheDriver().cuGetErrorString(result, &text);
  return {CodeOf(result), absl::StrCat(function, ": ", absl::NullSafeStringView(text), " (",
                                       absl::NullSafeStringView(name), ", ", result, ")")};
}

}  // namespace warpfold::cuda
