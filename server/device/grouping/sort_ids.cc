#include "server/device/grouping/sort_ids.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/status.h"

namespace warpfold {
namespace {

constexpr int64_t kBatch = 256;
constexpr int64_t kAhead = 32;

template <typename Id>
absl::StatusOr<int64_t> CountingSort(std::span<const Id> ids, std::span<int64_t> offsets,
                                     std::span<int64_t> order, const std::stop_token& stop) {
  // Calls visit(k, the offset of its group) for a batch of positions, and then end_batch().
  const auto from_the_last = [&](const auto& visit, const auto& end_batch) {
    for (int64_t end = std::ssize(ids); end > 0; end -= kBatch) {
      if (stop.stop_requested()) {
        return absl::CancelledError("the call ended while its groups were sorted");
      }
      for (int64_t k = end - 1, first = std::max<int64_t>(end - kBatch, 0); k >= first; --k) {
        // With very many groups, their offsets miss the caches.
        if (k >= kAhead) {
          __builtin_prefetch(&offsets[std::max<Id>(ids[k - kAhead], 0)], /*for writing*/ 1);
        }
        if (HasGroup(ids[k])) visit(k, offsets[ids[k]]);
      }
      end_batch();
    }
    return absl::OkStatus();
  };
  std::ranges::fill(offsets, 0);
  WF_RETURN_IF_ERROR(from_the_last([](int64_t, int64_t& count) { ++count; }, [] {}));
  int64_t largest = 0;
  for (int64_t end = 0; int64_t& entry : offsets) {
    largest = std::max(largest, entry);
    entry = end += entry;
  }

  // A store to a place that is still being loaded holds up the loads after it. So the places of a
  // batch are all found, and asked for, before any is written.
  std::array<std::pair<int64_t*, int64_t>, kBatch> writes;
  auto next = writes.begin();
  const auto find_place = [&](int64_t k, int64_t& offset) {
    int64_t* place = &order[--offset];
    __builtin_prefetch(place, /*for writing*/ 1);
    *next++ = {place, k};
  };
  const auto write_batch = [&] {
    for (const auto& [place, k] : std::span(writes.begin(), next)) *place = k;
    next = writes.begin();
  };
  WF_RETURN_IF_ERROR(from_the_last(find_place, write_batch));
  return largest;
}

}  // namespace

absl::StatusOr<int64_t> SortIds(DType type, const Memory& ids, std::span<int64_t> offsets,
                                std::span<int64_t> order, const std::stop_token& stop) {
  return VisitIds(type, ids, [&](auto typed) { return CountingSort(typed, offsets, order, stop); });
}

}  // namespace warpfold
