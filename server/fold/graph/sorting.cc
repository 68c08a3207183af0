#include "server/fold/graph/sorting.h"

#include <bit>

namespace warpfold::fold {
namespace {

void PutInOrder(Graph& graph, NodeId& first, NodeId& second) {
  const NodeId greater = graph.Binary(Op::kMax, first, second);
  second = graph.Binary(Op::kMin, first, second);
  first = greater;
}

}  // namespace

// Batcher's odd-even merge sort. Each round merges neighbouring runs of the length `run`.
std::vector<NodeId> Sorted(Graph& graph, std::vector<NodeId> values) {
  for (size_t run = 1; run < values.size(); run *= 2) {
    for (size_t gap = run; gap >= 1; gap /= 2) {
      for (size_t k = 0; k + gap < values.size(); ++k) {
        const bool same_merge = k / (2 * run) == (k + gap) / (2 * run);
        const bool starts_pair = k / gap % 2 == (gap == run ? 0 : 1);
        if (same_merge && starts_pair) PutInOrder(graph, values[k], values[k + gap]);
      }
    }
  }
  return values;
}

// The greater of each value and its opposite in the other list are the right ones, and they first
// fall and then rise. A bitonic merge sorts that. Its length must be a power of two, so it takes
// infinities to come first, which would never move.
std::vector<NodeId> GreaterHalf(Graph& graph, std::span<const NodeId> a,
                                std::span<const NodeId> b) {
  std::vector<NodeId> values(a.size());
  for (size_t k = 0; k < a.size(); ++k)
    values[k] = graph.Binary(Op::kMax, a[k], b[b.size() - 1 - k]);
  const size_t padded = std::bit_ceil(values.size());
  const size_t infinities = padded - values.size();
  for (size_t gap = padded / 2; gap >= 1; gap /= 2) {
    for (size_t k = 0; k < values.size(); ++k) {
      if (((infinities + k) & gap) == 0) PutInOrder(graph, values[k], values[k + gap]);
    }
  }
  return values;
}

}  // namespace warpfold::fold
