#include "tests/cuda_sim/driver/settings.h"

#include <cstdlib>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace warpfold::sim {

Result ReadEnvironment(Settings& settings) {
  for (const auto& [name, field] : {
           std::pair{"WARPFOLD_SIM_DEVICES", &settings.devices},
           std::pair{"WARPFOLD_SIM_FIRST_GPU", &settings.first_gpu},
           std::pair{"WARPFOLD_SIM_MULTIPROCESSORS", &settings.multiprocessors},
           std::pair{"WARPFOLD_SIM_MEMORY_MIB", &settings.memory_mib},
           std::pair{"WARPFOLD_SIM_SEED", &settings.seed},
           std::pair{"WARPFOLD_SIM_POOLS", &settings.pools},
           std::pair{"WARPFOLD_SIM_REGISTERS", &settings.registers},
           std::pair{"WARPFOLD_SIM_REGISTERS_READ_ONLY", &settings.registers_read_only},
           std::pair{"WARPFOLD_SIM_HOST_PAGE_TABLES", &settings.host_page_tables},
       }) {
    const char* text = std::getenv(name);
    if (text != nullptr && !absl::SimpleAtoi(text, field)) {
      return Error(CUDA_ERROR_INVALID_VALUE, name, " is not a whole number: ", text);
    }
  }

  if (const char* text = std::getenv("WARPFOLD_SIM_ARCHS")) {
    settings.archs.clear();
    for (const absl::string_view item : absl::StrSplit(text, ',')) {
      if (!absl::SimpleAtoi(item, &settings.archs.emplace_back())) {
        return Error(CUDA_ERROR_INVALID_VALUE,
                     "WARPFOLD_SIM_ARCHS is not a list of numbers: ", text);
      }
    }
  }

  const char* errors = std::getenv("WARPFOLD_SIM_FAIL");
  return errors == nullptr ? Result{} : ParseErrors(errors, settings.errors);
}

Result ParseErrors(const char* text, std::vector<InjectedError>& errors) {
  errors.clear();
  for (const absl::string_view item : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    std::vector<absl::string_view> parts = absl::StrSplit(item, ':');
    const bool sticky = parts.size() > 1 && absl::ConsumeSuffix(&parts[1], "+");
    uint32_t code = 0;
    uint32_t occurrence = 0;
    if (parts.size() < 2 || parts.size() > 3 || !absl::SimpleAtoi(parts[1], &code) ||
        code > CUDA_ERROR_UNKNOWN ||
        (parts.size() == 3 && !absl::SimpleAtoi(parts[2], &occurrence))) {
      return Error(CUDA_ERROR_INVALID_VALUE, "WARPFOLD_SIM_FAIL takes CALL:CODE[+][:NTH], not ",
                   item);
    }
    errors.push_back({std::string(parts[0]), static_cast<CUresult>(code), sticky, occurrence});
  }
  return {};
}

}  // namespace warpfold::sim
