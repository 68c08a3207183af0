// Finds reductions that are valid, but probably not what the caller meant. docs/expressions.md
// gives the rules.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/spec.h"

namespace warpfold::fold {

inline constexpr size_t kMaxWarnings = 8;

// Each warning is one line of under 2 KiB. If there are more than kMaxWarnings, the last says how
// many were left out. Fuse must have accepted the reductions with that many `inputs`.
//
// Warnings are cached with the fold, so they must not depend on the values of params.
std::vector<std::string> WarningsFor(std::span<const Reduction> reductions, size_t inputs);

}  // namespace warpfold::fold
