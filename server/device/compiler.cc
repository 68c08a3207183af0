#include "server/device/compiler.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace warpfold {

PlannedTask Compiler::PlanTask(Task task) const {
  Outline outline = Describe(task);
  const Cost cost = Estimate(task);
  return {std::move(task), std::move(outline), cost};
}

// FNV-1a, since the standard's and Abseil's hashes may differ between builds or processes.
std::string Outline::KernelName() const {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : key) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return absl::StrCat("wf_", absl::Hex(hash, absl::kZeroPad16));
}

std::vector<Explanation::Argument> FoldArguments(const fold::Fold& fold) {
  std::vector<Explanation::Argument> arguments;
  for (int k = 0; const fold::Input& input : fold.inputs()) {
    arguments.push_back(
        {absl::StrCat("inputs[", k++, "]"), absl::StrCat("const ", Name(input.dtype), "*")});
  }
  for (int k = 0; const fold::Output& output : fold.outputs()) {
    arguments.push_back(
        {absl::StrCat("outputs[", k++, "]"), absl::StrCat(Name(output.dtype), "*")});
  }
  for (int k = 0; const fold::Constant& param : fold.params()) {
    arguments.push_back({absl::StrCat("params[", k++, "]"), Name(param.type)});
  }
  return arguments;
}

}  // namespace warpfold
