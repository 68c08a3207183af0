#include "server/engine/slabs.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <tuple>
#include <utility>

#include "common/status.h"
#include "server/engine/operand.h"
#include "server/plan/plan.h"

namespace warpfold {
namespace {

constexpr int64_t kLongestLead = int64_t{64} << 20;

// A streamed input with the rank of the whole.
struct Candidate {
  int64_t BytesFrom(size_t axis) const {
    return std::reduce(shape.begin() + static_cast<ptrdiff_t>(axis), shape.end(), element_bytes,
                       std::multiplies());
  }

  // Whether slabs cut at `axis` read each of its bytes once, and in order.
  bool Follows(const Shape& whole, size_t axis) const {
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

absl::StatusOr<std::optional<Slabs>> Slabs::Cut(std::span<const Operand> inputs, Shape shape,
                                                int64_t slab_bytes, Budget& budget) {
  const std::vector<Candidate> candidates = CandidatesOf(inputs, shape.size());
  if (candidates.empty()) return std::nullopt;
  const Candidate& largest = *std::ranges::max_element(candidates, {}, [](const Candidate& c) {
    return std::tuple(c.open_ended, c.BytesFrom(c.open_ended ? 1 : 0));
  });
  if (!largest.open_ended && largest.BytesFrom(0) <= slab_bytes) return std::nullopt;

  Slabs slabs(budget);
  slabs.open_ended_ = largest.open_ended;
  if (slabs.open_ended_) shape[0] = kUnknownExtent;
  while (largest.BytesFrom(slabs.axis_ + 1) > slab_bytes) ++slabs.axis_;
  for (const Candidate& candidate : candidates) {
    if (candidate.Follows(shape, slabs.axis_)) {
      Flow& flow = slabs.flows_[candidate.input];
      flow.unit = candidate.BytesFrom(slabs.axis_ + 1);
      flow.row_bytes = candidate.BytesFrom(1);
    } else if (candidate.open_ended) {
      return Invalid(InputName(candidate.input),
                     " needs a known first extent: its rows are empty, "
                     "or are broadcast across rows of over ",
                     slab_bytes, " bytes");
    }
  }
  if (!slabs.Flows(largest.input)) return std::nullopt;

  slabs.run_ = slab_bytes / slabs.flows_[largest.input].unit;
  slabs.origin_.resize(shape.size());
  slabs.shape_ = std::move(shape);
  if (slabs.open_ended_) slabs.shape_[0] = kMaxElements;
  for (Flow& flow : slabs.flows_)
    WF_RETURN_IF_ERROR(slabs.MakeRoom(flow, 2 * slabs.run_ * flow.unit));
  return slabs;
}

absl::Status Slabs::MakeRoom(Flow& flow, int64_t bytes) {
  const auto capacity = static_cast<int64_t>(flow.kept.capacity());
  if (bytes <= capacity) return absl::OkStatus();
  // The old memory lives on while its bytes are copied.
  const int64_t larger = std::max(bytes, capacity + capacity / 2);
  WF_RETURN_IF_ERROR(charge_.Resize(charge_.bytes() + larger));
  flow.kept.reserve(larger);
  return charge_.Resize(charge_.bytes() - capacity);
}

absl::Status Slabs::Add(int input, std::span<const std::byte> bytes) {
  Flow& flow = flows_[input];
  flow.borrowed = bytes;
  flow.received += std::ssize(bytes);
  if (open_ended_ || flow.received <= shape_[0] * flow.row_bytes) return absl::OkStatus();
  return Invalid(InputName(input), " was sent more than its ", shape_[0] * flow.row_bytes,
                 " bytes");
}

std::optional<Slab> Slabs::Next() {
  if (origin_[0] >= shape_[0]) return std::nullopt;
  const int64_t run = std::min(run_, shape_[axis_] - origin_[axis_]);
  if (std::ranges::any_of(flows_, [&](const Flow& f) { return f.size() < run * f.unit; })) {
    return std::nullopt;
  }
  Slab slab = {origin_, shape_};
  std::fill_n(slab.shape.begin(), axis_, 1);
  slab.shape[axis_] = run;
  for (int k = 0; k < kMaxInputs; ++k) slab.bytes[k] = flows_[k].Take(run * flows_[k].unit);

  origin_[axis_] += run;
  for (size_t axis = axis_; axis > 0 && origin_[axis] == shape_[axis]; --axis) {
    origin_[axis] = 0;
    ++origin_[axis - 1];
  }
  return slab;
}

std::span<const std::byte> Slabs::Flow::Take(int64_t bytes) {
  const int64_t held = std::ssize(kept) - head;
  const std::span<const std::byte> more = borrowed.first(std::max<int64_t>(bytes - held, 0));
  borrowed = borrowed.subspan(more.size());
  if (held == 0) return more;
  kept.insert(kept.end(), more.begin(), more.end());
  return std::span(kept).subspan(std::exchange(head, head + bytes), bytes);
}

absl::Status Slabs::Keep() {
  for (int k = 0; k < kMaxInputs; ++k) {
    Flow& flow = flows_[k];
    if (flow.size() > kLongestLead + run_ * flow.unit) {
      return Invalid(InputName(k), " is more than ", kLongestLead,
                     " bytes ahead; send the tensors in send_first, and then the others in step");
    }
    // Closing the gap only when it is the larger part keeps the cost linear.
    if (2 * flow.head >= std::ssize(flow.kept)) {
      flow.kept.erase(flow.kept.begin(), flow.kept.begin() + std::exchange(flow.head, 0));
    }
    // Take may add the rest of a slab, and must not have to grow it.
    WF_RETURN_IF_ERROR(MakeRoom(flow, flow.head + flow.size() + run_ * flow.unit));
    flow.kept.insert(flow.kept.end(), flow.borrowed.begin(), flow.borrowed.end());
    flow.borrowed = {};
  }
  return absl::OkStatus();
}

absl::Status Slabs::End() {
  for (int k = 0; k < kMaxInputs; ++k) {
    const Flow& flow = flows_[k];
    if (!Flows(k)) continue;
    if (std::exchange(open_ended_, false)) shape_[0] = CeilDiv(flow.received, flow.row_bytes);
    if (flow.received % flow.row_bytes != 0 || flow.received / flow.row_bytes != shape_[0]) {
      return Invalid(InputName(k), " ended after ", flow.received, " bytes, but needs ", shape_[0],
                     " rows of ", flow.row_bytes);
    }
  }
  return absl::OkStatus();
}

}  // namespace warpfold
