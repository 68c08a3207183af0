#include "server/cpu/drivers/selection.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <tuple>

#include "server/cpu/selection/passes.h"
#include "server/cpu/selection/select.h"

namespace warpfold::cpu {
namespace {

constexpr int64_t kSlack = 16;  // So that a short list is not cut for every few entries.

}  // namespace

int64_t Selection::ScratchBytes(const Schedule& s, int64_t width) {
  constexpr int64_t kUsualWidth = 1024;
  if (width <= kUsualWidth) return 0;
  // Each tile and each entry has a copy of its key to rank, and a spare. A vector may double.
  // Each bundle of 8 tiles has a key and a Tile too, which is 3 bytes a tile.
  const int64_t tiles = std::min(s.block_depth, s.along.extent) / s.variant.tile;
  const int64_t entries = std::min(2 * width + kSlack, s.along.extent * s.steps);
  return tiles * int64_t{sizeof(Tile) + 3 * sizeof(uint64_t) + 3} +
         entries * (2 * s.block_outputs * int64_t{sizeof(Entry)} + 2 * int64_t{sizeof(uint64_t)});
}

Selection::Selection(const Steps& steps, const Schedule& schedule, const fold::Table& table,
                     std::span<const Address> outputs)
    : scanner_(steps, schedule),
      variant_(schedule.variant),
      width_(table.width),
      keys_(std::bit_cast<uint64_t*>(outputs[0])),
      tags_(std::bit_cast<uint64_t*>(outputs[1])),
      lists_(schedule.block_outputs),
      depths_(std::min(Scanner::kMostGathered, (width_ + 3) * variant_.tile)) {}

void Selection::StartOn(int64_t output, int64_t table) {
  const int64_t last = (table + 1) * width_ - 1;
  lists_[output].bar = {keys_[last], tags_[last]};
}

void Selection::AddBlock(const Frame& block) {
  scanner_.Scan(block, [&](int64_t output, const Words& keys) {
    // If the bar's element comes before the block, one that only ties with it loses.
    Entry& bar = lists_[output].bar;
    const bool ties_lose = bar.second > fold::HighestTag(block.origin[kIndexOperand]);
    if (ties_lose && bar.first == UINT64_MAX) return;
    ReadAgain(block, output, TilesAtTheBar(keys, bar.first + (ties_lose ? 1 : 0), bar));
  });
}

template <typename Item>
uint64_t Selection::KthGreatest(std::span<Item> items, uint64_t Item::* key) {
  constexpr uint64_t kSignBit = uint64_t{1} << 63;
  if (ranked_.size() < 2 * items.size()) ranked_.resize(2 * items.size());
  const std::span keys = std::span(ranked_).first(items.size());
  for (size_t k = 0; k < keys.size(); ++k) keys[k] = static_cast<int64_t>(items[k].*key ^ kSignBit);
  const int64_t rank = std::ssize(keys) - width_;
  int64_t found = 0;
  SelectRanks(keys, keys.data() + keys.size(), {&rank, 1}, &found);
  return static_cast<uint64_t>(found) ^ kSignBit;
}

// These loops do not branch on a key, which would often be a toss-up.
//
// The many tiles of a long row are first taken in bundles of 8, whose best keys are found in
// vectors. Those raise the bar just as tiles do, and only the bundles that reach it are looked
// into.
std::span<Selection::Tile> Selection::TilesAtTheBar(const Words& words, uint64_t least,
                                                    Entry& bar) {
  const auto* keys = words.Field<uint64_t>(0);
  const bool bundled = words.stride == 1 && words.count >= 4 * kSquareSide * width_;
  const int64_t squares = bundled ? words.count / (kSquareSide * kSquareSide) : 0;
  std::span<const Tile> bundles;
  if (squares > 0) {
    bundle_keys_.resize(squares * kSquareSide);
    bundles_.resize(bundle_keys_.size());
    GreatestOfColumns(keys, squares, bundle_keys_.data());
    size_t count = 0;
    for (int64_t number = 0; const uint64_t key : bundle_keys_) {
      bundles_[count] = {key, number++};
      count += key >= least ? 1 : 0;
    }
    bundles = RaiseBar(std::span(bundles_).first(count), bar);
  }

  const int64_t in_squares = squares * kSquareSide * kSquareSide;
  const size_t offers = bundles.size() * kSquareSide + (words.count - in_squares);
  if (tiles_.size() < offers) tiles_.resize(offers);
  Tile* end = tiles_.data();
  const auto offer = [&end, keys, lowest = std::max(least, bar.first),
                      stride = words.stride](int64_t number) {
    const uint64_t key = keys[number * stride];
    *end = {key, number};
    end += key >= lowest ? 1 : 0;
  };
  for (const Tile& bundle : bundles) {
    const int64_t column = bundle.number % kSquareSide;
    for (int64_t row = 0; row < kSquareSide; ++row) {
      offer((bundle.number - column + row) * kSquareSide + column);
    }
  }
  for (int64_t number = in_squares, count = words.count; number < count; ++number) offer(number);
  return RaiseBar({tiles_.data(), end}, bar);
}

// Gives the first of `all`, to which it has moved those that still reach the bar.
std::span<Selection::Tile> Selection::RaiseBar(std::span<Tile> all, Entry& bar) {
  Tile* const tiles = all.data();
  int64_t count = std::ssize(all);
  const auto raise_bar = [&](uint64_t least) {
    bar = std::max(bar, {least, 0});
    for (const Tile tile : std::span(tiles, std::exchange(count, 0))) {
      tiles[count] = tile;
      count += tile.key >= least ? 1 : 0;
    }
  };
  // Split the tiles into `width_` sets, and take each set's best key. The least of those is a valid
  // bar too. It is lower than the exact one, but far quicker to find, and leaves few to rank.
  if (count > 4 * width_) {
    uint64_t least = UINT64_MAX;
    for (int64_t set = 0; set < width_; ++set) {
      uint64_t best = 0;
      for (int64_t k = set; k < count; k += width_) best = std::max(best, tiles[k].key);
      least = std::min(least, best);
    }
    raise_bar(least);
    // If most of those tie with it, it is the exact one.
    const auto above = [&](const Tile& tile) { return tile.key > least; };
    if (count > 4 * width_ && std::count_if(tiles, tiles + count, above) < width_) {
      return {tiles, static_cast<size_t>(count)};
    }
  }
  if (count > width_ + 1) raise_bar(KthGreatest(std::span(tiles, count), &Tile::key));
  return {tiles, static_cast<size_t>(count)};
}

// Any number of tiles can tie with the bar. Reading a few at a time lets it rise past their tags.
void Selection::ReadAgain(const Frame& block, int64_t output, std::span<const Tile> tiles) {
  const int64_t gap = variant_.form == Form::kRows ? variant_.lanes : 1;
  const int64_t length = variant_.tile;
  const Entry& bar = lists_[output].bar;
  size_t count = 0;
  for (const auto [key, number] : tiles) {
    const int64_t lane = number & (gap - 1);
    const int64_t first = (number - lane) * length + lane;
    const int64_t index = block.origin[kIndexOperand] + first * block.along[kIndexOperand];
    if (Entry(key, fold::HighestTag(index)) <= bar) continue;
    const int64_t end = std::min(first + length * gap, block.depth);
    for (int64_t depth = first; depth < end; depth += gap) depths_[count++] = depth;
    if (count + length > depths_.size()) {
      AddElements(block, output, std::span(depths_).first(std::exchange(count, 0)));
    }
  }
  if (count > 0) AddElements(block, output, std::span(depths_).first(count));
}

void Selection::AddElements(const Frame& block, int64_t output, std::span<const int64_t> depths) {
  const Words words = scanner_.Gather(block, output, depths.data(), std::ssize(depths));
  const auto* keys = words.Field<uint64_t>(0);
  const auto* tags = words.Field<uint64_t>(1);
  auto& [entries, bar] = lists_[output];
  for (int64_t n = 0; n < words.count; ++n) {
    if (keys[n] < bar.first || Entry(keys[n], tags[n]) <= bar) continue;
    entries.emplace_back(keys[n], tags[n]);
    if (std::ssize(entries) == 2 * width_ + kSlack) Cut(lists_[output]);
  }
}

// Entries with a greater key than the kth stay, and then the best of those that tie with it.
void Selection::Cut(List& list) {
  std::vector<Entry>& entries = list.entries;
  const uint64_t least = KthGreatest(std::span(entries), &Entry::first);
  size_t count = 0;
  for (const Entry& entry : entries) {
    entries[count] = entry;
    count += entry.first >= least ? 1 : 0;
  }
  entries.resize(count);
  if (std::ssize(entries) > width_) {
    std::ranges::nth_element(entries, entries.begin() + width_, std::greater());
    entries.resize(width_);
  }
  list.bar = std::max(list.bar, std::ranges::min(entries));
}

// Merges from the back, so that the table's entries move once and its best not at all.
void Selection::MoveInto(int64_t output, int64_t table) {
  uint64_t* keys = keys_ + table * width_;
  uint64_t* tags = tags_ + table * width_;
  std::vector<Entry>& entries = lists_[output].entries;
  if (std::ssize(entries) > width_ + kSlack) Cut(lists_[output]);
  std::ranges::sort(entries, std::greater());
  for (int64_t old = width_; !entries.empty();) {
    const int64_t place = old + std::ssize(entries) - 1;
    Entry least = entries.back();
    if (old > 0 && Entry(keys[old - 1], tags[old - 1]) < least) {
      --old;
      least = {keys[old], tags[old]};
    } else {
      entries.pop_back();
    }
    if (place < width_) std::tie(keys[place], tags[place]) = least;
  }
}

}  // namespace warpfold::cpu
