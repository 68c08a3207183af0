#include "server/engine/streaming/stream_splitter.h"

#include <algorithm>
#include <utility>

#include "common/status.h"
#include "server/plan/plan.h"

namespace warpfold {
namespace {

// How far one input may be sent ahead of another.
constexpr int64_t kLongestLead = int64_t{64} << 20;

}  // namespace

absl::StatusOr<StreamSplitter> StreamSplitter::Create(BlockCut cut, Budget& budget) {
  StreamSplitter splitter(std::move(cut), budget);
  for (int k = 0; k < kMaxInputs; ++k) {
    WF_RETURN_IF_ERROR(splitter.Reserve(splitter.backlogs_[k], 2 * splitter.BlockBytes(k)));
  }
  return splitter;
}

absl::Status StreamSplitter::Reserve(Backlog& backlog, int64_t bytes) {
  const auto capacity = static_cast<int64_t>(backlog.kept.capacity());
  if (bytes <= capacity) return absl::OkStatus();
  // The old memory is charged too until its bytes have been copied.
  const int64_t larger = std::max(bytes, capacity + capacity / 2);
  WF_RETURN_IF_ERROR(charge_.Grow(larger));
  backlog.kept.reserve(larger);
  charge_.Set(charge_.bytes() - capacity);
  return absl::OkStatus();
}

absl::Status StreamSplitter::Add(int input, std::span<const std::byte> bytes) {
  Backlog& backlog = backlogs_[input];
  backlog.borrowed = bytes;
  backlog.received += std::ssize(bytes);
  if (cut_.open_ended) return absl::OkStatus();
  const int64_t expected = rows() * cut_.inputs[input].row_bytes;
  if (backlog.received <= expected) return absl::OkStatus();
  return Invalid(InputName(input), " was sent more than its ", expected, " bytes");
}

std::optional<Block> StreamSplitter::Next() {
  const size_t axis = cut_.axis;
  if (origin_[0] >= rows()) return std::nullopt;
  const int64_t run = std::min(cut_.run, cut_.shape[axis] - origin_[axis]);
  const auto needed = [&](int k) { return run * cut_.inputs[k].position_bytes; };
  for (int k = 0; k < kMaxInputs; ++k) {
    if (backlogs_[k].size() < needed(k)) return std::nullopt;
  }
  Block block = {origin_, cut_.ShapeAt(origin_)};
  for (int k = 0; k < kMaxInputs; ++k) block.bytes[k] = backlogs_[k].Take(needed(k));
  cut_.Advance(origin_);
  return block;
}

std::span<const std::byte> StreamSplitter::Backlog::Take(int64_t bytes) {
  const int64_t held = std::ssize(kept) - head;
  const std::span<const std::byte> more = borrowed.first(std::max<int64_t>(bytes - held, 0));
  borrowed = borrowed.subspan(more.size());
  if (held == 0) return more;
  kept.insert(kept.end(), more.begin(), more.end());
  return std::span(kept).subspan(std::exchange(head, head + bytes), bytes);
}

absl::Status StreamSplitter::Keep() {
  for (int k = 0; k < kMaxInputs; ++k) {
    Backlog& backlog = backlogs_[k];
    if (backlog.size() > kLongestLead + BlockBytes(k)) {
      return Invalid(InputName(k), " is more than ", kLongestLead,
                     " bytes ahead; send the tensors in send_first, and then the others in step");
    }
    // Bytes that were taken are erased only once they are half of all, which keeps the cost linear.
    if (2 * backlog.head >= std::ssize(backlog.kept)) {
      backlog.kept.erase(backlog.kept.begin(),
                         backlog.kept.begin() + std::exchange(backlog.head, 0));
    }
    // With room for one more block, since Take appends to it and cannot report a full budget.
    WF_RETURN_IF_ERROR(Reserve(backlog, backlog.head + backlog.size() + BlockBytes(k)));
    backlog.kept.insert(backlog.kept.end(), backlog.borrowed.begin(), backlog.borrowed.end());
    backlog.borrowed = {};
  }
  return absl::OkStatus();
}

absl::Status StreamSplitter::End() {
  for (int k = 0; k < kMaxInputs; ++k) {
    const Backlog& backlog = backlogs_[k];
    if (!Splits(k)) continue;
    const int64_t row_bytes = cut_.inputs[k].row_bytes;
    if (std::exchange(cut_.open_ended, false)) cut_.shape[0] = CeilDiv(backlog.received, row_bytes);
    if (backlog.received % row_bytes != 0 || backlog.received / row_bytes != rows()) {
      return Invalid(InputName(k), " ended after ", backlog.received, " bytes, but needs ", rows(),
                     " rows of ", row_bytes);
    }
  }
  return absl::OkStatus();
}

}  // namespace warpfold
