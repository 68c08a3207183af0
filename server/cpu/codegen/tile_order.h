// The order in which a tile's instructions run.
#pragma once

#include "server/fold/graph/ir.h"

namespace warpfold::cpu {

// The same program, taking each element through all that can be done with it before the next.
// Values then die young, and stay in registers. Elements with long operations go several abreast,
// so that their latencies overlap.
fold::Program InElementOrder(const fold::Program& program, int tile);

}  // namespace warpfold::cpu
