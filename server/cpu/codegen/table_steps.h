// Generates the Steps of a table's kernel, which describe elements for a driver to collect.
//
//   table       step     writes, as fields of the frame's states
//   selection   scan     the best key of each lane of each tile, or 0 if it has no element
//               gather   each element's key and tag
//   histogram   both     each element's value and whether it is kept; for a real value, which
//                        is an f64 unless the variant says f32, also an i32 guess
//   sketch      both     the key of each element's bucket
//
// A scan of rows reads one output. With L lanes, word w is for up to a tile of depths, L apart:
//
//   the first depth of word w       (w / L) * L * tile + w % L
//
// A scan of columns writes T words for each output, one for each tile of neighbouring depths:
//
//   the place of output k's word t  (k / L * T + t) * L + k % L
//
// A guess is the number of the nearest lower edge of a bin in the frame's grid, plus 1 unless the
// value is below that edge as the grid computes it. It is bins + 1 for a value above the bins,
// bins + 2 for NaN, and bins + 3 for an element that is not kept.
//
// A histogram without weights also has the step `count`, for when every guess is right. It reads
// a whole block, and adds 1 to the frame's `counts` for each guess, by way of its `pending` ones.
#pragma once

#include "server/cpu/codegen/codegen.h"

namespace warpfold::cpu {

void GenerateTableSteps(const fold::Fold& fold, const Variant& variant, llvm::Module& module);

}  // namespace warpfold::cpu
