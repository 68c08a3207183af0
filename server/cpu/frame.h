// The interface between generated code and the loops that call it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "server/device/device.h"

namespace warpfold::cpu {

// States are stored field by field, `pitch` bytes apart, each field an array of its own type. The
// steps work on whole vectors, so the arrays need room for two vectors past the last state. What
// those spare lanes hold does no harm, since every operation is total.
struct Frame {
  const uint64_t* params = nullptr;
  std::byte* states = nullptr;
  int64_t pitch = 0;
  int64_t count = 0;
  int64_t skipped = 0;  // States that `reset` and `merge` leave alone, in whole vectors.

  // For `accumulate`: a block of `count` outputs by `depth` elements.
  const Address* inputs = nullptr;
  int64_t depth = 0;
  Positions origin = {};
  Positions across = {};
  Positions along = {};
  const int64_t* index_offsets = nullptr;  // Thin columns: what each output adds to its indices.

  // For runs, which are the outputs of rows whose `depth` is the whole axis. Runs explains these.
  // With a table, `order` has the position of each state's element.
  const int64_t* offsets = nullptr;
  const int64_t* order = nullptr;
  int64_t longest = 0;
  const std::byte* ids = nullptr;  // Of the block's first position on.

  // For `merge` and `finish`: the states to read, from number `first` on.
  const std::byte* others = nullptr;
  int64_t first = 0;

  // For `finish`.
  const Address* outputs = nullptr;
  int64_t elements = 0;  // `n`.
};

inline std::vector<uint64_t> ParamsOf(const Task& task) {
  std::vector<uint64_t> params;
  params.reserve(task.fold.params().size());
  for (const fold::Constant& param : task.fold.params()) params.push_back(param.bits);
  return params;
}

// Each acts on states 0 to count - 1.
struct Steps {
  using Step = void (*)(const Frame*);

  Step reset = nullptr;       // Sets them to the identity.
  Step accumulate = nullptr;  // Adds a block to them. Rows have `lanes` states for each output.
  Step merge = nullptr;       // Joins others[first + k] into state k.
  Step halve = nullptr;       // Rows only: state k becomes the join of states 2k and 2k + 1.
  Step finish = nullptr;  // Stores the result of others[first + k] as element k, in whole vectors.
};

}  // namespace warpfold::cpu
