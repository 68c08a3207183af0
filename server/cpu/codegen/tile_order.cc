#include "server/cpu/codegen/tile_order.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <tuple>

namespace warpfold::cpu {
namespace {

// A pass over the tile ends in a node that has seen every element, such as their maximum.
struct Progress {
  int passes = 0;
  uint32_t elements = 0;  // A bit for each that the node has seen in its pass.
  int height = 0;
};

std::vector<Progress> ProgressOf(const fold::Program& program, int tile) {
  std::vector<Progress> all;
  for (const fold::Node& node : program.nodes) {
    Progress own = {.elements = node.op == fold::Op::kInput ? 1U << node.element : 0};
    for (const fold::NodeId operand : node.operands()) {
      own.passes = std::max(own.passes, all[operand].passes);
      own.elements |= all[operand].elements;
      own.height = std::max(own.height, all[operand].height + 1);
    }
    if (std::popcount(own.elements) == tile) own = {own.passes + 1, 0, own.height};
    all.push_back(own);
  }
  return all;
}

// Work on one element waits for the first pass that needs it, so that its value need not.
void PutOff(const fold::Program& program, std::vector<Progress>& progress) {
  constexpr int kUnused = std::numeric_limits<int>::max();
  std::vector<int> needed(progress.size(), kUnused);
  for (size_t id = progress.size(); id-- > 0;) {
    Progress& own = progress[id];
    if (std::has_single_bit(own.elements) && needed[id] != kUnused) own.passes = needed[id];
    // The node that ends a pass is counted in the next.
    const int pass = own.elements == 0 ? std::max(own.passes - 1, 0) : own.passes;
    for (const fold::NodeId operand : program.nodes[id].operands()) {
      needed[operand] = std::min(needed[operand], std::max(pass, progress[operand].passes));
    }
  }
}

}  // namespace

fold::Program InElementOrder(const fold::Program& program, int tile) {
  const int abreast = std::ranges::count_if(program.nodes, fold::IsLong) >= tile ? 4 : 1;
  std::vector<Progress> progress = ProgressOf(program, tile);
  PutOff(program, progress);
  std::vector<fold::NodeId> order(program.nodes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](fold::NodeId id) {
    const auto& [passes, elements, height] = progress[id];
    return std::tuple(passes, (std::bit_width(elements) + abreast - 1) / abreast, height, id);
  });

  fold::Program ordered;
  std::vector<fold::NodeId> moved(order.size());
  for (const fold::NodeId id : order) {
    moved[id] = static_cast<fold::NodeId>(ordered.nodes.size());
    for (fold::NodeId& arg : ordered.nodes.emplace_back(program.nodes[id]).args) {
      if (arg != fold::kNoNode) arg = moved[arg];
    }
  }
  for (const fold::NodeId id : program.results) ordered.results.push_back(moved[id]);
  return ordered;
}

}  // namespace warpfold::cpu
