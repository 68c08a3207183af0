#include "server/engine/planning/block_cut.h"

#include <algorithm>
#include <cstdlib>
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

// Each block visits every group. So that the cost stays linear, a block's positions grow with the
// number of groups, as far as keeps it smaller than their states. Tables cost the most to visit,
// and are the largest states.
int64_t BlockBytesForGroups(const Candidate& input, const GroupKeys& groups, bool tables,
                            int64_t usual) {
  constexpr int64_t kMostTimesUsual = 64;
  const int64_t most = kMostTimesUsual * usual;
  const int64_t position_bytes = std::max<int64_t>(
      input.BytesFrom(groups.axis + 1) / std::max<int64_t>(groups.row_size(), 1), 1);
  // A few groups of wide rows, such as the months of daily maps, can afford several rows each.
  const int64_t positions = std::max(tables ? 2 * groups.count : groups.count / 2,
                                     4 * std::min<int64_t>(groups.count, 64));
  const int64_t in_proportion =
      positions > most / position_bytes ? most : positions * position_bytes;
  // Blocks of a few MiB cost nothing, so until then each group gets about 16 bytes.
  return std::max(in_proportion, usual * std::clamp<int64_t>(groups.count >> 16, 1, 8));
}

// Ids come in step with the rows if they are large, or if neither number is known.
std::optional<BlockCut::Split> SplitIds(const ReduceRequest& request, const GroupKeys& groups,
                                        const Problem& problem, const BlockCut& cut,
                                        int64_t usual_block_bytes) {
  const Operand& ids = *request.groups;
  const bool in_step = cut.open_ended ? IsOpenEnded(ids) : BytesOf(groups.type) > usual_block_bytes;
  if (!IsStreamed(ids) || groups.axis > 0 || !in_step || groups.row_size() == 0)
    return std::nullopt;
  const int tensor = kMaxInputs + static_cast<int>(request.states.size());
  const Candidate all = {.element_bytes = SizeOf(groups.type.dtype),
                         .shape = groups.type.layout.shape};
  const auto first_kept = std::ranges::find(problem.reduced, false) - problem.reduced.begin();
  if (std::cmp_less(cut.axis, first_kept)) {
    return BlockCut::Split{tensor, all.BytesFrom(1), all.BytesFrom(cut.axis + 1)};
  }
  // Several blocks read each row of the ids, and must wait for all of it. So long rows go first.
  if (!cut.open_ended && all.BytesFrom(1) > usual_block_bytes) return std::nullopt;
  return BlockCut::Split{tensor, all.BytesFrom(1)};
}

// An input in shared memory, with the rank of the whole.
struct SharedInput {
  SharedInput(int input, const TensorType& type, size_t rank)
      : input(input), element_bytes(SizeOf(type.dtype)), shape(type.layout.shape) {
    const std::vector<int64_t> strides = StridesOf(type.layout);
    shape.insert(shape.begin(), rank - shape.size(), 1);
    step_bytes.resize(rank);
    for (size_t axis = rank - strides.size(), own = 0; axis < rank; ++axis, ++own) {
      if (shape[axis] > 1) step_bytes[axis] = std::abs(strides[own]) * element_bytes;
    }
  }

  // From the first byte to the last, of one position on each axis before `axis`.
  int64_t SpanFrom(size_t axis) const {
    int64_t bytes = element_bytes;
    for (; axis < shape.size(); ++axis) bytes += (shape[axis] - 1) * step_bytes[axis];
    return bytes;
  }

  // Whether the spans of blocks cut at `cut_axis` share no byte.
  bool BlocksLieApart(const Shape& whole, size_t cut_axis) const {
    for (size_t axis = 0; axis <= cut_axis; ++axis) {
      if (whole[axis] > 1 && step_bytes[axis] < SpanFrom(axis + 1)) return false;
    }
    return true;
  }

  int input;
  int64_t element_bytes;
  Shape shape;
  std::vector<int64_t> step_bytes;  // The size of each stride. It is 0 for an extent of 1.
};

}  // namespace

bool IsInSharedMemory(const Operand& operand) {
  const auto* view = std::get_if<SharedView>(&operand);
  return view != nullptr && !IsOnGpu(*view);
}

bool IsStreamed(const Operand& operand) { return std::holds_alternative<Streamed>(operand); }

bool IsOpenEnded(const Operand& operand) {
  const auto* streamed = std::get_if<Streamed>(&operand);
  return streamed != nullptr && !streamed->shape.empty() && streamed->shape[0] == kUnknownExtent;
}

absl::StatusOr<std::optional<BlockCut>> ChooseBlockCut(const ReduceRequest& request,
                                                       const Problem& problem,
                                                       const std::optional<GroupKeys>& keys,
                                                       int64_t block_bytes) {
  const std::vector<Candidate> candidates = CandidatesOf(request.inputs, problem.shape.size());
  if (candidates.empty()) return std::nullopt;
  const Candidate& largest = *std::ranges::max_element(candidates, {}, [](const Candidate& c) {
    return std::tuple(c.open_ended, c.BytesFrom(c.open_ended ? 1 : 0));
  });
  const bool grouped = keys && keys->kind == GroupKeys::kGroups;
  const bool tables = std::ranges::any_of(
      request.spec.reductions, [](const Reduction& one) { return AddedExtent(one).has_value(); });
  const int64_t most =
      grouped ? BlockBytesForGroups(largest, *keys, tables, block_bytes) : block_bytes;
  if (!largest.open_ended && largest.BytesFrom(0) <= most) return std::nullopt;

  BlockCut cut = {.open_ended = largest.open_ended};
  Shape shape = problem.shape;
  if (cut.open_ended) shape[0] = kUnknownExtent;
  while (largest.BytesFrom(cut.axis + 1) > most) ++cut.axis;
  for (const Candidate& candidate : candidates) {
    const int k = candidate.input;
    if (candidate.IsReadInOrder(shape, cut.axis)) {
      cut.inputs[k] = {k, candidate.BytesFrom(1), candidate.BytesFrom(cut.axis + 1)};
    } else if (candidate.open_ended) {
      if (std::ranges::count(shape, 0) > 0 || candidate.BytesFrom(1) > kLongestLead) {
        return Invalid(InputName(k),
                       " needs a known first extent: its rows are empty, or have over ",
                       kLongestLead, " bytes and are broadcast");
      }
      cut.inputs[k] = {k, candidate.BytesFrom(1)};
    }
  }
  if (!cut.inputs[largest.input]) return std::nullopt;
  if (grouped) cut.ids = SplitIds(request, *keys, problem, cut, block_bytes);
  // Ids can be wider than the data.
  const int64_t position_bytes =
      std::max(largest.BytesFrom(cut.axis + 1), cut.ids ? cut.ids->position_bytes : 0);
  cut.run = std::max<int64_t>(most / position_bytes, 1);
  cut.shape = std::move(shape);
  if (cut.open_ended) cut.shape[0] = kMaxElements;
  return cut;
}

std::optional<BlockCut> ChooseSharedCut(const ReduceRequest& request,
                                        std::span<const TensorType> types, const Shape& shape,
                                        const std::optional<GroupKeys>& keys, int64_t block_bytes,
                                        int64_t working_bytes) {
  constexpr int64_t kTimesUsual = 64;
  constexpr int64_t kLargestElement = 16;
  // Two blocks are on the device at once, and leave 3/4 of the budget for states and other calls.
  const int64_t most = std::max(std::min(kTimesUsual * block_bytes, working_bytes / 8),
                                kMaxInputs * kLargestElement);
  std::vector<SharedInput> shared;
  for (int k = 0; k < std::ssize(types); ++k) {
    if (IsInSharedMemory(request.inputs[k])) {
      shared.emplace_back(k, types[k], shape.size());
    }
  }
  if (shared.empty() || shape.empty() || std::ranges::count(shape, 0) > 0) return std::nullopt;
  const SharedInput& largest =
      *std::ranges::max_element(shared, {}, [](const SharedInput& s) { return s.SpanFrom(0); });

  BlockCut cut = {.shape = shape, .shared = true};
  while (largest.SpanFrom(cut.axis + 1) > most / std::ssize(shared)) ++cut.axis;
  // In f64, since a request that is planned ahead has not had its bounds checked.
  double all_bytes = 0;
  double position_bytes = 0;
  for (const SharedInput& input : shared) {
    if (!input.BlocksLieApart(shape, cut.axis)) continue;
    const int64_t step = input.step_bytes[cut.axis];
    cut.inputs[input.input] = {.tensor = input.input, .position_bytes = step};
    all_bytes += static_cast<double>(input.SpanFrom(0));
    position_bytes += static_cast<double>(step);
  }
  if (request.groups && IsInSharedMemory(*request.groups) && keys && keys->axis == 0 &&
      cut.axis == 0 && IsDense(keys->type.layout)) {
    cut.ids = {.tensor = kMaxInputs, .position_bytes = keys->row_size() * SizeOf(keys->type.dtype)};
    all_bytes += static_cast<double>(BytesOf(keys->type));
    position_bytes += static_cast<double>(cut.ids->position_bytes);
  }
  // Each block visits every group, so such requests are cut only to fit the budget.
  const int64_t most_whole = keys ? working_bytes / 2 : 4 * most;
  if (!cut.inputs[largest.input] || all_bytes <= static_cast<double>(most_whole)) {
    return std::nullopt;
  }
  cut.run = std::max<int64_t>(
      static_cast<int64_t>(static_cast<double>(most) / std::max(position_bytes, 1.0)), 1);
  return cut;
}

Layout BlockCut::Split::LayoutOfBlock(Shape own, std::span<const int64_t> origin,
                                      const Shape& block) const {
  const bool open_ended = own.size() == block.size() && own[0] == 0;
  if (open_ended) own[0] = block[0];
  std::vector<int64_t> within_row(origin.begin(), origin.end());
  within_row[0] = 0;
  const Layout layout = BlockOf(Layout{std::move(own)}, within_row, block);
  return position_bytes > 0 ? Layout{layout.shape} : layout;
}

std::vector<BlockCut::Split> BlockCut::Splits() const {
  std::vector<Split> all;
  for (const std::optional<Split>& split : {inputs[0], inputs[1], inputs[2], ids}) {
    if (split) all.push_back(*split);
  }
  return all;
}

Shape BlockCut::ShapeAt(std::span<const int64_t> origin) const {
  Shape block = shape;
  std::fill_n(block.begin(), axis, 1);
  block[axis] = std::min(run, shape[axis] - origin[axis]);
  return block;
}

int64_t BlockCut::NumberOf(std::span<const int64_t> origin) const {
  int64_t slice = 0;
  for (size_t outer = 0; outer < axis; ++outer) slice = slice * shape[outer] + origin[outer];
  return slice * CeilDiv(shape[axis], run) + origin[axis] / run;
}

void BlockCut::Advance(std::span<int64_t> origin) const {
  origin[axis] = std::min(origin[axis] + run, shape[axis]);
  for (size_t full = axis; full > 0 && origin[full] == shape[full]; --full) {
    origin[full] = 0;
    ++origin[full - 1];
  }
}

}  // namespace warpfold
