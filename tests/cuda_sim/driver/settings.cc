#include "tests/cuda_sim/driver/settings.h"

#include <cstdlib>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace warpfold::sim {

Result ReadEnvironment(Settings& settings) {
  for (const auto& [name, field] : {
           std::pair{"WARPFOLD_SIM_DEVICES", &settings.devices},
           std::pair{"WARPFOLD_SIM_MULTIPROCESSORS", &settings.multiprocessors},
           std::pair{"WARPFOLD_SIM_MEMORY_MIB", &settings.memory_mib},
           std::pair{"WARPFOLD_SIM_SEED", &settings.seed},
       }) {
    const char* text = std::getenv(name);
    if (text != nullptr && !absl::SimpleAtoi(text, field)) {
      return Error(CUDA_ERROR_INVALID_VALUE, name, " is not a whole number: ", text);
    }
  }

  const char* errors = std::getenv("WARPFOLD_SIM_FAIL");
  if (errors == nullptr) return {};
  for (const absl::string_view item : absl::StrSplit(errors, ',', absl::SkipEmpty())) {
    const std::vector<std::string> parts = absl::StrSplit(item, ':');
    uint32_t code = 0;
    uint32_t occurrence = 0;
    if (parts.size() < 2 || parts.size() > 3 || !absl::SimpleAtoi(parts[1], &code) || code == 0 ||
        code > CUDA_ERROR_UNKNOWN ||
        (parts.size() == 3 && !absl::SimpleAtoi(parts[2], &occurrence))) {
      return Error(CUDA_ERROR_INVALID_VALUE, "WARPFOLD_SIM_FAIL takes CALL:CODE[:NTH], not ", item);
    }
    settings.errors.push_back({parts[0], static_cast<CUresult>(code), occurrence});
  }
  return {};
}

}  // namespace warpfold::sim
