// topk, argtopk and histogram, by sorting everything and by trying every bin.
#pragma once

#include <vector>

#include "tests/reference/operations.h"

namespace warpfold::reference {

// Whether the reduction is one of those three.
bool HasTable(const Reduction& reduction);

// The last axis of its result for one output.
std::vector<Real> TableOf(const Slice& slice);

}  // namespace warpfold::reference
