#include "server/engine/planning/block_cut.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "common/status.h"

namespace warpfold {
namespace {

// A streamed input with the rank of the whole.
struct Candidate {
  int64_t BytesFrom(size_t axis) const {
    return std::reduce(shape.begin() + static_cast<ptrdiff_t>(axis), shape.end(), element_bytes,
                       std::multiplies());
  }

  // Whether blocks cut at `axis` read each of its bytes once, and in order.
  bool IsReadInOrder(const Shape& whole, size_t axis) const {
    return std::ranges::equal(std::span(shape).first(axis + 1), std::span(whole).first(axis + 1)) &&
           BytesFrom(axis + 1) > 0;
  }

  int input = 0;
  bool open_ended = false;
  int64_t element_bytes = 0;
  Shape shape;
};

std::vector<Candidate> CandidatesOf(std::span<const Operand> inputs, size_t rank) {
  std::vector<Candidate> candidates;
  for (int k = 0; k < std::ssize(inputs); ++k) {
    const auto* streamed = std::get_if<Streamed>(&inputs[k]);
    if (streamed == nullptr) continue;
    Shape shape = streamed->shape;
    shape.insert(shape.begin(), rank - shape.size(), 1);
    candidates.push_back({k, IsOpenEnded(inputs[k]), SizeOf(streamed->dtype), std::move(shape)});
  }
  return candidates;
}

}  // namespace

bool IsStreamed(const Operand& operand) { return std::holds_alternative<Streamed>(operand); }

bool IsOpenEnded(const Operand& operand) {
  const auto* streamed = std::get_if<Streamed>(&operand);
  return streamed != nullptr && !streamed->shape.empty() && streamed->shape[0] == kUnknownExtent;
}

absl::StatusOr<std::optional<BlockCut>> ChooseBlockCut(std::span<const Operand> inputs, Shape shape,
                                                       int64_t block_bytes) {
  const std::vector<Candidate> candidates = CandidatesOf(inputs, shape.size());
  if (candidates.empty()) return std::nullopt;
  const Candidate& largest = *std::ranges::max_element(candidates, {}, [](const Candidate& c) {
    return std::tuple(c.open_ended, c.BytesFrom(c.open_ended ? 1 : 0));
  });
  if (!largest.open_ended && largest.BytesFrom(0) <= block_bytes) return std::nullopt;

  BlockCut cut = {.open_ended = largest.open_ended};
  if (cut.open_ended) shape[0] = kUnknownExtent;
  while (largest.BytesFrom(cut.axis + 1) > block_bytes) ++cut.axis;
  for (const Candidate& candidate : candidates) {
    if (candidate.IsReadInOrder(shape, cut.axis)) {
      cut.inputs[candidate.input] = {candidate.BytesFrom(cut.axis + 1), candidate.BytesFrom(1)};
    } else if (candidate.open_ended) {
      return Invalid(InputName(candidate.input),
                     " needs a known first extent: its rows are empty, ",
                     "or are broadcast across rows of over ", block_bytes, " bytes");
    }
  }
  if (!cut.Splits(largest.input)) return std::nullopt;
  cut.run = block_bytes / cut.inputs[largest.input].position_bytes;
  cut.shape = std::move(shape);
  if (cut.open_ended) cut.shape[0] = kMaxElements;
  return cut;
}

Shape BlockCut::ShapeAt(std::span<const int64_t> origin) const {
  Shape block = shape;
  std::fill_n(block.begin(), axis, 1);
  block[axis] = std::min(run, shape[axis] - origin[axis]);
  return block;
}

void BlockCut::Advance(std::span<int64_t> origin) const {
  origin[axis] = std::min(origin[axis] + run, shape[axis]);
  for (size_t full = axis; full > 0 && origin[full] == shape[full]; --full) {
    origin[full] = 0;
    ++origin[full - 1];
  }
}

}  // namespace warpfold
