#include "tests/bench/harness/heats.h"

#include <array>
#include <string_view>

namespace warpfold::bench {
namespace {

constexpr std::array<std::string_view, 4> kAtEverySize = {"sum/whole", "sum/rows", "sum/columns",
                                                          "var/columns"};

std::vector<Case> AtSize(int64_t bytes) {
  std::vector<Case> cases = Suite(bytes);
  std::erase_if(cases, [](const Case& c) { return std::ranges::count(kAtEverySize, c.name) == 0; });
  return cases;
}

}  // namespace

std::vector<Heat> Heats(int64_t bytes) {
  std::vector<Heat> heats;
  // Each change of type sends every contestant new data, so the f32 cases run together.
  for (const bool f32 : {true, false}) {
    for (const Case& c : Suite(bytes)) {
      if ((c.inputs[0].dtype == DType::kF32) != f32) continue;
      Heat& heat = heats.emplace_back(Heat{Heat::kSuite, c});
      for (const Reduction& rival : c.rivals) heat.rivals.emplace_back(c).spec.reductions = {rival};
    }
  }

  for (int64_t size = 4 << 10; size < bytes / 4; size *= 16) {
    for (Case& c : AtSize(size)) {
      c.name += "@" + SizeText(size);
      heats.push_back({Heat::kSmall, c});
    }
  }
  for (const Case& original : AtSize(bytes)) {
    if (original.spec.reductions[0].op != "sum") continue;
    Case& c = heats.emplace_back(Heat{Heat::kReproducible, original, {original}}).c;
    c.name += "@reproducible";
    c.spec.reductions[0].reproducible = true;
  }
  for (const Case& original : AtSize(bytes)) {
    Case& c = heats.emplace_back(Heat{Heat::kTenfold, original, {original}}).c;
    c.name += "@10x";
    c.inputs[0].layout.shape[0] *= 10;
  }
  return heats;
}

std::string SizeText(int64_t bytes) {
  if (bytes % (1 << 30) == 0) return absl::StrCat(bytes >> 30, "GiB");
  if (bytes % (1 << 20) == 0) return absl::StrCat(bytes >> 20, "MiB");
  return absl::StrCat(bytes >> 10, "KiB");
}

}  // namespace warpfold::bench
