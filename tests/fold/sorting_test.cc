#include "server/fold/graph/sorting.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>

namespace warpfold::fold {
namespace {

// A graph works out a network of constants as it builds it.
class SortingNetwork : public testing::TestWithParam<int> {
 protected:
  std::vector<uint64_t> RandomList() {
    std::vector<uint64_t> list(GetParam());
    for (uint64_t& value : list) value = random_() % 24;
    return list;
  }

  std::vector<NodeId> Nodes(const std::vector<uint64_t>& list) {
    std::vector<NodeId> nodes(list.size());
    for (size_t k = 0; k < list.size(); ++k) nodes[k] = graph_.Literal(DType::kU64, list[k]);
    return nodes;
  }

  static std::vector<uint64_t> Falling(std::vector<uint64_t> list) {
    std::ranges::sort(list, std::greater());
    return list;
  }

  std::mt19937 random_{static_cast<unsigned>(GetParam())};
  Graph graph_;
};

TEST_P(SortingNetwork, SortsAnyList) {
  for (int round = 0; round < 200; ++round) {
    const std::vector<uint64_t> list = RandomList();
    ASSERT_EQ(Sorted(graph_, Nodes(list)), Nodes(Falling(list)));
  }
}

TEST_P(SortingNetwork, KeepsTheGreaterHalfOfTwoLists) {
  for (int round = 0; round < 200; ++round) {
    const std::vector<uint64_t> a = Falling(RandomList());
    const std::vector<uint64_t> b = Falling(RandomList());
    std::vector<uint64_t> both;
    std::ranges::merge(a, b, std::back_inserter(both), std::greater());
    both.resize(a.size());
    ASSERT_EQ(GreaterHalf(graph_, Nodes(a), Nodes(b)), Nodes(both));
  }
}

INSTANTIATE_TEST_SUITE_P(EveryTile, SortingNetwork, testing::Range(1, 17));

}  // namespace
}  // namespace warpfold::fold
