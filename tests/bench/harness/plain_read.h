// The yardstick: how fast this machine's threads can read memory at all.
#pragma once

#include <memory>

#include "tests/bench/harness/contestant.h"

namespace warpfold::bench {

// Takes the exclusive or of a case's buffers on one thread for each core, as the server has. It
// tries several simple ways to read on each case, and enters the fastest. It gives no answers.
std::unique_ptr<Contestant> MakePlainRead();

}  // namespace warpfold::bench
