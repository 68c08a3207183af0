// A driver error code, with the explanation that a real driver withholds.
#pragma once

#include <cuda.h>

#include <string>

#include "absl/strings/str_cat.h"

namespace warpfold::sim {

struct [[nodiscard]] Result {
  CUresult code = CUDA_SUCCESS;
  std::string cause;

  bool ok() const { return code == CUDA_SUCCESS; }
};

template <typename... Pieces>
Result Error(CUresult code, const Pieces&... pieces) {
  return {code, absl::StrCat(pieces...)};
}

}  // namespace warpfold::sim
