#include "server/cpu/drivers/weighted_histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace warpfold::cpu {
namespace {

__extension__ using TwoWords = unsigned __int128;

// The bits of a negative weight or of a NaN are above these.
constexpr auto kInfinity = std::bit_cast<uint64_t>(HUGE_VAL);

// Adds the finite f64 that has these bits.
void AddWeight(uint64_t bits, int lowest, uint64_t* sum) {
  constexpr int kFractionBits = 52;
  constexpr int kUnitBias = 1075;  // The exponent field, less the power of the last digit.
  const int exponent = std::max(static_cast<int>(bits >> kFractionBits), 1);
  uint64_t digits = bits - (static_cast<uint64_t>(exponent - 1) << kFractionBits);
  const int position = exponent - kUnitBias - lowest;
  digits >>= std::max(-position, 0);  // A narrower type has only zeros there.
  const auto place = static_cast<unsigned>(std::max(position, 0));

  uint64_t* word = sum + place / 64;
  const TwoWords addend = TwoWords{digits} << place % 64;
  const TwoWords total = (TwoWords{word[1]} << 64 | word[0]) + addend;
  word[0] = static_cast<uint64_t>(total);
  word[1] = static_cast<uint64_t>(total >> 64);
  if (total >= addend) return;
  word += 2;
  while (++*word == 0) ++word;
}

}  // namespace

WeightedHistogram::WeightedHistogram(const Steps& steps, const fold::Table& table,
                                     const Schedule& schedule, const Bins& bins,
                                     std::span<const Address> arrays)
    : scanner_(steps, schedule),
      table_(table),
      bins_(bins),
      arrays_(arrays),
      sums_(ScratchBytes(table, schedule) / sizeof(uint64_t)),
      faults_(schedule.block_outputs) {}

int64_t WeightedHistogram::ScratchBytes(const fold::Table& table, const Schedule& schedule) {
  return schedule.block_outputs * table.width * table.sums.words * SizeOf(DType::kU64);
}

void WeightedHistogram::AddBlock(const Frame& block) {
  Frame frame = block;
  frame.grid = bins_.grid();
  scanner_.ScanInPieces(frame, [&](int64_t output, const Words& samples) { Add(output, samples); });
}

void WeightedHistogram::AddElements(const Frame& block, int64_t output,
                                    std::span<const int64_t> depths) {
  Frame frame = block;
  frame.grid = bins_.grid();
  Add(output, scanner_.Gather(frame, output, depths.data(), std::ssize(depths)));
}

void WeightedHistogram::Add(int64_t output, const Words& samples) {
  slots_.resize(samples.count);
  bins_.Place(samples, slots_.data());
  const auto [words, lowest] = table_.sums;
  uint64_t* const sums = SumOf(output, 0);
  const auto* weight = samples.Field<uint64_t>(1);
  for (const int64_t slot : slots_) {
    const uint64_t bits = *weight;
    weight += samples.stride;
    if (bits == 0) continue;
    if (bits < kInfinity) [[likely]] {
      AddWeight(bits, lowest, sums + slot * words);
    } else if (bits == kInfinity) {
      ++sums[slot * words + words - 1];
    } else {
      faults_[output] = true;
    }
  }
}

void WeightedHistogram::MoveInto(int64_t output, int64_t table) {
  const int words = table_.sums.words;
  for (int64_t slot = 0; slot < table_.width; ++slot) {
    const int64_t entry = table * table_.width + bins_.EntryOf(slot);
    uint64_t* const sum = SumOf(output, slot);
    TwoWords carry = 0;
    for (int k = 0; k < words; ++k, carry >>= 64) {
      carry += std::exchange(sum[k], 0);
      if (carry == 0) continue;
      uint64_t& word = std::bit_cast<uint64_t*>(arrays_[k])[entry];
      carry += word;
      word = static_cast<uint64_t>(carry);
    }
  }
  if (faults_[output]) std::bit_cast<uint8_t*>(arrays_[words])[table * table_.width] = 1;
  faults_[output] = false;
}

}  // namespace warpfold::cpu
