// Calls the steps of a table's kernel, and holds what they write. See codegen/table_steps.h.
#pragma once

#include <algorithm>
#include <cstdint>

#include "server/cpu/drivers/workers.h"
#include "server/cpu/frame.h"
#include "server/cpu/schedule.h"

namespace warpfold::cpu {

// What a step wrote for one output: `count` words in each field, `stride` apart.
struct Words {
  template <typename T>
  const T* Field(int field) const {
    return reinterpret_cast<const T*>(states + field * pitch) + first;
  }

  const std::byte* states;
  int64_t pitch;
  int64_t count;
  int64_t first = 0;
  int64_t stride = 1;
};

// For one thread. The arguments must outlive it.
class Scanner {
 public:
  static constexpr int64_t kMostGathered = 1024;  // Nor may a histogram scan more of a row at once.

  Scanner(const Steps& steps, const Schedule& schedule)
      : steps_(steps),
        variant_(schedule.variant),
        scan_pitch_(FieldPitch(MostWords(schedule))),
        scanned_(scan_pitch_ * (variant_.table == fold::Table::kSelection ? 1 : kMostFields)) {}

  // Calls visit(k, words) for each of the block's `count` outputs.
  template <typename Visit>
  void Scan(Frame block, const Visit& visit) const {
    const int64_t lanes = variant_.lanes;
    block.states = scanned_.data();
    block.pitch = scan_pitch_;
    if (variant_.form == Form::kColumns) {
      const int64_t tiles = CeilDiv(block.depth, variant_.tile);
      steps_.scan(&block);
      for (int64_t k = 0; k < block.count; ++k) {
        const int64_t lane = k & (lanes - 1);
        visit(k, Words{block.states, block.pitch, tiles, (k - lane) * tiles + lane, lanes});
      }
      return;
    }
    const int64_t span = lanes * variant_.tile;
    const int64_t words = block.depth / span * lanes + std::min(block.depth % span, lanes);
    for (int64_t k = 0; k < block.count; ++k) {
      steps_.scan(&block);
      visit(k, Words{block.states, block.pitch, words});
      block.Move(block.across);
    }
  }

  // The same for a table that counts, with several visits for a long row. The row's next pieces
  // then arrive from memory while one is counted.
  template <typename Visit>
  void ScanInPieces(const Frame& block, const Visit& visit) const {
    constexpr int64_t kPiece = kMostGathered;
    if (variant_.form != Form::kRows) return Scan(block, visit);
    Frame piece = block;
    piece.states = scanned_.data();
    piece.pitch = scan_pitch_;
    for (int64_t output = 0; output < block.count; ++output) {
      piece.origin = block.origin;
      piece.Move(block.across, output);
      for (int64_t at = 0; at < block.depth; at += kPiece, piece.Move(block.along, kPiece)) {
        piece.depth = std::min(kPiece, block.depth - at);
        steps_.scan(&piece);
        visit(output, Words{piece.states, piece.pitch, piece.depth});
      }
    }
  }

  // Describes `count` elements of output `k` of a block, and leaves the last scan's words alone.
  Words Gather(Frame block, int64_t k, const int64_t* depths, int64_t count) const {
    block.Move(block.across, k);
    block.states = gathered_.data();
    block.pitch = kGatherPitch;
    block.order = depths;
    block.count = count;
    steps_.gather(&block);
    return {block.states, block.pitch, count};
  }

 private:
  static constexpr int64_t kMostFields = 3;
  static constexpr int64_t kGatherPitch = FieldPitch(kMostGathered);

  static int64_t MostWords(const Schedule& s) {
    const int64_t lanes = s.variant.lanes;
    const int64_t tiles = CeilDiv(std::min(s.block_depth, s.along.extent), s.variant.tile);
    if (s.variant.form == Form::kRows && s.variant.table != fold::Table::kSelection)
      return kMostGathered;
    if (s.variant.form == Form::kRows) return tiles + lanes;
    return tiles * CeilDiv(s.block_outputs, lanes) * lanes;
  }

  const Steps& steps_;
  const Variant& variant_;
  const int64_t scan_pitch_;
  const Scratch scanned_;
  const Scratch gathered_{kMostFields * kGatherPitch};
};

}  // namespace warpfold::cpu
