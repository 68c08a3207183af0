#include "server/device/device.h"

#include <array>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace warpfold {
namespace {

// In operations on f32. A plain node counts for little, since compilers fuse and hoist such nodes,
// and merge a whole tile's copies of one where an input is broadcast.
constexpr double kPlainCost = 0.125;
constexpr double kDivisionCost = 2;
constexpr double kExponentialCost = 4;
constexpr double kFunctionCost = 10;

double CostOf(const fold::Node& node) {
  using fold::Op;
  constexpr std::array<std::string_view, 8> kInstructions = {"fabs",  "floor", "ceil", "rint",
                                                             "trunc", "sqrt",  "fma",  "copysign"};
  if (node.operands().empty() || node.op == Op::kBitcast || node.op == Op::kIndex) return 0;
  // A vector holds half as many of a type that is twice as wide.
  const double width = SizeOf(node.type) / 4.0;
  if (node.op == Op::kDiv || node.op == Op::kRem) return kDivisionCost * width;
  if (node.op != Op::kMath) return kPlainCost * width;
  const std::string_view name = fold::MathFunctions()[node.slot].name;
  if (std::ranges::count(kInstructions, name) > 0) return kPlainCost * width;
  return (name.starts_with("exp") ? kExponentialCost : kFunctionCost) * width;
}

double CostOf(const fold::Program& program) {
  double cost = 0;
  for (const fold::Node& node : program.nodes) cost += CostOf(node);
  return cost;
}

}  // namespace

double Task::operations() const {
  const double elements =
      static_cast<double>(plan.outputs) * static_cast<double>(std::max<int64_t>(plan.length, 1));
  const int tile = fold.AffordableTile(fold::kMaxTile);

  // Building the programs would show in the time of a task this small, which needs no exact figure.
  constexpr double kFew = 1e9;
  const double rough = elements * (kPlainCost * static_cast<double>(fold.loop_size()) +
                                   kFunctionCost * fold.long_operations());
  if (rough < kFew) return rough / tile;
  return elements * (CostOf(fold.Take(tile, /*narrowest_bytes=*/1)) + CostOf(fold.Combine())) /
         tile;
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
