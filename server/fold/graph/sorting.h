// Sorting networks, built of kMin and kMax nodes. Every list is in falling order.
#pragma once

#include <span>
#include <vector>

#include "server/fold/graph/graph.h"

namespace warpfold::fold {

std::vector<NodeId> Sorted(Graph& graph, std::vector<NodeId> values);

// The greater half of two sorted lists of equal length.
std::vector<NodeId> GreaterHalf(Graph& graph, std::span<const NodeId> a, std::span<const NodeId> b);

}  // namespace warpfold::fold
