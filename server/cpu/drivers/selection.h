// Selects the k best elements of each output of a strip.
//
// An output has a bar, which its k best so far are at or above. For each block:
//  1. The kernel gives the best key of each tile, at the speed of a plain `max`.
//  2. Those keys belong to different elements, so the kth greatest of them raises the bar.
//  3. Only tiles that reach the bar are read again. Their elements that pass it join a list.
//  4. A list that has grown long is cut to its k best, which raises the bar again.
// So in whatever order the data comes, about k tiles of a block are read twice. The exception
// is a filter that has so far kept fewer than k elements: there is no bar yet, and all are.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "server/cpu/drivers/scanner.h"

namespace warpfold::cpu {

// For one thread. `output` is a number within the strip, and `table` its place in the results.
class Selection {
 public:
  // `outputs` are the task's. The steps and the schedule must outlive it.
  Selection(const Steps& steps, const Schedule& schedule, const fold::Table& table,
            std::span<const Address> outputs);

  // The memory that one takes, beyond the little that the device sets aside for any task.
  static int64_t ScratchBytes(const Schedule& schedule, int64_t width);

  void StartOn(int64_t output, int64_t table);
  void AddBlock(const Frame& block);

  // Adds the elements of one output at up to Scanner::kMostGathered depths.
  void AddElements(const Frame& block, int64_t output, std::span<const int64_t> depths);

  void MoveInto(int64_t output, int64_t table);

 private:
  using Entry = std::pair<uint64_t, uint64_t>;  // A key and a tag.

  struct List {
    std::vector<Entry> entries;
    Entry bar;
  };

  struct Tile {
    uint64_t key;
    int64_t number;
  };

  // There must be at least k items.
  template <typename Item>
  uint64_t KthGreatest(std::span<Item> items, uint64_t Item::* key);

  void Cut(List& list);

  // Raises the bar, and gives the tiles that reach both it and the key `least`.
  std::span<Tile> TilesAtTheBar(const Words& words, uint64_t least, Entry& bar);
  std::span<Tile> RaiseBar(std::span<Tile> all, Entry& bar);
  void ReadAgain(const Frame& block, int64_t output, std::span<const Tile> tiles);

  const Scanner scanner_;
  const Variant& variant_;
  const int64_t width_;
  uint64_t* const keys_;
  uint64_t* const tags_;
  std::vector<List> lists_;

  // Room for one output's work on one block.
  std::vector<Tile> tiles_;
  std::vector<uint64_t> bundle_keys_;
  std::vector<Tile> bundles_;
  std::vector<int64_t> ranked_;
  std::vector<int64_t> depths_;
};

}  // namespace warpfold::cpu
