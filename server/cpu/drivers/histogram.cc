#include "server/cpu/drivers/histogram.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

namespace warpfold::cpu {
namespace {

// Several sets of counts repay clearing them only in a long row, and must stay in the cache.
int64_t SetsFor(const Schedule& schedule, const Bins& bins) {
  constexpr int64_t kCachedCounts = 8192;
  if (schedule.variant.form == Form::kColumns) return 1;
  return PowerOfTwoIn(std::min(schedule.length / 8, kCachedCounts) / bins.slots(), 1,
                      schedule.variant.lanes);
}

}  // namespace

Histogram::Histogram(const Steps& steps, const Task& task, const Schedule& schedule,
                     const Bins& bins, Address totals)
    : steps_(steps),
      scanner_(steps, schedule),
      bins_(bins),
      of_bytes_(schedule.variant.form == Form::kRows &&
                schedule.variant.access[0] == Access::kContiguous &&
                task.fold.inputs().size() == 1 && SizeOf(task.fold.inputs()[0].dtype) == 1 &&
                !task.fold.uses_index()),
      sets_(SetsFor(schedule, bins)),
      totals_(std::bit_cast<uint64_t*>(totals)),
      counts_(schedule.block_outputs * sets_ * bins.slots()) {}

void Histogram::AddBlock(const Frame& block) {
  constexpr int64_t kLongRow = 2048;
  if (of_bytes_ && block.depth >= kLongRow) {
    for (int64_t output = 0; output < block.count; ++output) AddBytes(block, output);
    return;
  }
  Frame frame = block;
  frame.grid = bins_.grid();
  // A short segment does not repay starting and ending the pending counts.
  const bool few = block.count * block.depth < int64_t{2} * PendingCounts::kPlaces;
  if (few || !bins_.guesses_are_right()) {
    return scanner_.ScanInPieces(
        frame, [&](int64_t output, const Words& samples) { Count(output, samples); });
  }
  // Nothing reads the count of the elements that are not kept.
  if (!pending_) pending_.emplace().places.fill(static_cast<uint32_t>(bins_.slots() - 1));
  frame.counts = counts_.data();
  frame.sets = sets_;
  frame.pending = &*pending_;
  steps_.count(&frame);
}

void Histogram::CountPending() {
  if (!pending_) return;
  for (const uint32_t place : pending_->places) ++counts_[place];
  pending_.reset();
}

// Counts each value of a byte, and has the kernel describe only those 256 values.
void Histogram::AddBytes(const Frame& block, int64_t output) {
  constexpr int kValues = 256;
  const auto* bytes =
      std::bit_cast<const uint8_t*>(block.inputs[0]) + block.origin[0] + output * block.across[0];
  std::array<uint64_t, kSets * kValues> by_value = {};
  CountSlots({.count = block.depth}, by_value.data(), kValues, [=](int64_t n) { return bytes[n]; });

  std::array<uint8_t, kValues> values;
  std::iota(values.begin(), values.end(), 0);
  const auto input = std::bit_cast<Address>(values.data());
  const Frame all = {
      .params = block.params, .count = 1, .inputs = &input, .depth = kValues, .grid = bins_.grid()};
  std::array<int32_t, kValues> slots;
  scanner_.Scan(all, [&](int64_t, const Words& samples) { bins_.Place(samples, slots.data()); });
  for (int value = 0; value < kValues; ++value) {
    uint64_t total = 0;
    for (int64_t set = 0; set < kSets; ++set) total += by_value[set * kValues + value];
    CountsOf(output)[slots[value]] += total;
  }
}

void Histogram::AddElements(const Frame& block, int64_t output, std::span<const int64_t> depths) {
  Frame frame = block;
  frame.grid = bins_.grid();
  Count(output, scanner_.Gather(frame, output, depths.data(), std::ssize(depths)));
}

void Histogram::Count(int64_t output, const Words& samples) {
  bins_.Count(samples, CountsOf(output), sets_ >= kSets ? bins_.slots() : 0);
}

void Histogram::MoveInto(int64_t output, int64_t table) {
  CountPending();
  const int64_t width = bins_.slots() - 1;
  uint64_t* totals = totals_ + table * width;
  uint64_t* const counts = CountsOf(output);
  const int64_t end = sets_ * bins_.slots();
  for (int64_t slot = 0; slot < width; ++slot) {
    uint64_t total = 0;
    for (int64_t k = slot; k < end; k += bins_.slots()) total += counts[k];
    totals[bins_.EntryOf(slot)] += total;
  }
  std::fill_n(counts, end, 0);
}

}  // namespace warpfold::cpu
