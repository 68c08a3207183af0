// The small folds that the catalogue's operations are written in terms of.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/dtype.h"
#include "server/fold/language/syntax.h"

namespace warpfold::fold {

// Whether f64 has digits and range to spare for arithmetic on such inputs.
inline bool IsNarrowFloat(DType type) {
  return IsFloat(PartOf(type)) && PartOf(type) != DType::kF64;
}

// Parses the project's own expressions, in which a mistake is a bug.
Syntax ParseBuiltin(std::string_view text);

// A fold over a term `x`. It differs from a caller's fold in two ways: a step is a list of
// assignments, and `take` may describe a whole tile, through tile_sum, tile_prod, tile_min,
// tile_max, tile_first, tile_chain and tile_before, which skip filtered elements. `map` is that
// same text for a tile of one.
struct Accumulator {
  struct Assignment {
    std::string name;
    Syntax value;
  };
  using Step = std::vector<Assignment>;

  Step identity;  // Names the fields, which have the types that `take` gives them.
  Step take;
  Step combine;
  Syntax finish;
  bool tiled = true;  // False if `take` describes one element.
};

// Picks an accumulator from the type of its term and that of the operation's inputs.
struct AccumulatorFamily {
  const char* name;
  const Accumulator& (*choose)(DType term, DType inputs);
  bool by_parts = false;       // A complex term is accumulated as two real ones.
  bool uncompensated = false;  // It rounds at every join, even for f64 inputs.
};

const std::vector<AccumulatorFamily>& AccumulatorFamilies();

}  // namespace warpfold::fold
