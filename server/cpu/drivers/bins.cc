#include "server/cpu/drivers/bins.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace warpfold::cpu {
namespace {

// The last of `count` rising edges that is at or below `value`. The first must be. It has no
// branch, which would be a toss-up at each step.
template <typename T>
int64_t LastAtOrBelow(const T* edges, int64_t count, T value) {
  int64_t last = 0;
  for (int64_t left = count; left > 1; left -= left / 2) {
    last += edges[last + left / 2] <= value ? left / 2 : 0;
  }
  return last;
}

int64_t SlotOfReal(const double* edges, int64_t bins, double value) {
  if (value < edges[0]) return 0;
  if (value > edges[bins]) return bins + 1;
  return std::isnan(value) ? bins + 2 : 1 + LastAtOrBelow(edges, bins, value);
}

class RankSlots {
 public:
  explicit RankSlots(Address edges)
      : count_(*std::bit_cast<const int64_t*>(edges)),
        starts_(std::bit_cast<const uint64_t*>(edges) + 1) {
    if (count_ == 0) return;
    low_ = starts_[0];
    span_ = starts_[count_ - 1] - low_;
    halving_ = span_ >> 63;
    if (span_ > 0) scale_ = static_cast<double>(count_ - 1) / Halved(span_);
  }

  int64_t Of(uint64_t rank) const {
    if (rank - low_ >= span_) [[unlikely]] {
      return rank < low_ ? 0 : count_;
    }
    // A guess that is rounded up to the last start fails before the one past it is read.
    const auto guess = static_cast<int64_t>(Halved(rank - low_) * scale_);
    if (starts_[guess] <= rank && rank < starts_[guess + 1]) [[likely]] {
      return 1 + guess;
    }
    return 1 + LastAtOrBelow(starts_, count_, rank);
  }

 private:
  // A signed integer is much quicker to convert, so distances that would not fit one are halved.
  double Halved(uint64_t distance) const {
    return static_cast<double>(static_cast<int64_t>(distance >> halving_));
  }

  int64_t count_;
  const uint64_t* starts_;
  uint64_t low_ = 0;
  uint64_t span_ = 0;  // From the first start to the last.
  uint64_t halving_ = 0;
  double scale_ = 0;
};

// The least Real that is not below `edge`.
template <typename Real>
Real RoundedUp(double edge) {
  const auto near = static_cast<Real>(edge);
  return near < edge ? std::nextafter(near, Real{INFINITY}) : near;
}

template <typename Real>
int64_t NearestEdge(const Frame::Grid& grid, Real value) {
  const Real place = (value - static_cast<Real>(grid.low)) * static_cast<Real>(grid.scale);
  const auto last_bin = static_cast<Real>(grid.bins - 1);
  return static_cast<int64_t>(std::floor((place > 0 ? std::min(place, last_bin) : 0) + Real{0.5}));
}

// The rounding is Veltkamp's.
double ComputedEdge(const Frame::Grid& grid, int64_t number) {
  const double edge = static_cast<double>(number) * grid.step + grid.first;
  const double split = edge * grid.splitter;
  return split - (split - edge);
}

}  // namespace

Bins::Bins(const Task& task, Address edges)
    : bins_(task.table->bins()),
      ranked_(task.fold.fields()[0].type == DType::kU64),
      f32_values_(task.table->fits_f32),
      weighted_(task.table->weighted()),
      edges_(edges) {
  if (ranked_) return;
  const std::span reals(std::bit_cast<const double*>(edges), bins_ + 1);
  f32_values_ ? FitGrid<float>(reals) : FitGrid<double>(reals);
}

// The nearest edge never falls as the value rises. So if it is right for the least value of each
// bin, then for the others it is that edge or the next.
template <typename Real>
void Bins::FitGrid(std::span<const double> edges) {
  const auto bins = static_cast<double>(bins_);
  const double range = edges.back() - edges.front();
  grid_ = {.low = edges.front(),
           .high = -RoundedUp<Real>(-edges.back()),
           .scale = bins / range,
           .bins = bins,
           .first = edges.front(),
           .step = range / bins};
  const auto for_each_bin = [&](const auto& holds) {
    for (int64_t k = 0; k < bins_; ++k) {
      if (!holds(k)) return false;
    }
    return true;
  };
  const auto is_nearest = [&](int64_t k) {
    return NearestEdge(grid_, RoundedUp<Real>(edges[k])) == k;
  };
  // Two integer edges can pass each other when they are rounded.
  if (range < 0 || !for_each_bin(is_nearest)) return;

  for (const double splitter : {1.0, 0x1p29 + 1, 0x1p42 + 1}) {  // To f64, f32 and f16.
    grid_.splitter = splitter;
    guesses_are_right_ =
        for_each_bin([&](int64_t k) { return ComputedEdge(grid_, k) == edges[k]; });
    if (guesses_are_right_) return;
  }
  grid_.first = NAN;  // No value is below that.
  starts_.assign(slots(), -HUGE_VAL);
  std::ranges::copy(edges.first(bins_), starts_.begin() + 1);
}

// A weighted histogram does not read the slot of an element that is not kept.
void Bins::WithSlots(const Words& samples, const auto& use) const {
  if (guesses_are_right_) {
    use([guesses = samples.Field<int32_t>(2)](int64_t n) -> int64_t { return guesses[n]; });
  } else if (ranked_) {
    use([ranks = samples.Field<uint64_t>(0), kept = samples.Field<uint8_t>(1), all = weighted_,
         slots = RankSlots(edges_), dropped = slots() - 1](int64_t n) {
      const int64_t slot = slots.Of(ranks[n]);
      return all || kept[n] != 0 ? slot : dropped;
    });
  } else {
    f32_values_ ? WithSlotsOfReals<float>(samples, use) : WithSlotsOfReals<double>(samples, use);
  }
}

template <typename Real>
void Bins::WithSlotsOfReals(const Words& samples, const auto& use) const {
  const auto* values = samples.Field<Real>(0);
  const auto* guesses = samples.Field<int32_t>(2);
  if (!starts_.empty()) {
    return use([=, starts = starts_.data()](int64_t n) {
      const int64_t guess = guesses[n];
      return guess - (values[n] < starts[guess] ? 1 : 0);
    });
  }
  const auto* edges = std::bit_cast<const double*>(edges_);
  use([=, bins = bins_, dropped = slots() - 1](int64_t n) {
    const int64_t slot = SlotOfReal(edges, bins, values[n]);
    return guesses[n] == dropped ? dropped : slot;
  });
}

void Bins::Count(const Words& samples, uint64_t* counts, int64_t apart) const {
  WithSlots(samples, [&](auto slot_at) { CountSlots(samples, counts, apart, slot_at); });
}

void Bins::Place(const Words& samples, int32_t* slots) const {
  WithSlots(samples, [&](auto slot_at) {
    for (int64_t n = 0; n < samples.count; ++n) {
      slots[n] = static_cast<int32_t>(slot_at(n * samples.stride));
    }
  });
}

}  // namespace warpfold::cpu
