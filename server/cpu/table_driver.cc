#include "server/cpu/table_driver.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "server/cpu/schedule.h"
#include "server/cpu/workers.h"

namespace warpfold::cpu {
namespace {

template <typename T>
const T* FieldOf(const Frame& frame, int field) {
  return reinterpret_cast<const T*>(frame.states + field * frame.pitch);
}

// Gathers candidates, and now and then drops all but the best. The last of those is the bar that
// later elements must pass, and in most data few do.
class Selection {
 public:
  Selection(const fold::Table& table, std::span<const Address> outputs)
      : width_(table.width),
        keys_(std::bit_cast<uint64_t*>(outputs[0])),
        tags_(std::bit_cast<uint64_t*>(outputs[1])) {}

  void Add(const Frame& frame) {
    const auto* keys = FieldOf<uint64_t>(frame, 0);
    const auto* tags = FieldOf<uint64_t>(frame, 1);
    for (int64_t k = 0; k < frame.count; ++k) {
      if (keys[k] < bar_.first || Entry(keys[k], tags[k]) <= bar_) continue;
      entries_.emplace_back(keys[k], tags[k]);
      if (std::ssize(entries_) < 2 * width_ + kSlack) continue;
      std::ranges::nth_element(entries_, entries_.begin() + width_ - 1, std::greater());
      entries_.resize(width_);
      bar_ = entries_.back();
    }
  }

  void MoveInto(int64_t output) {
    uint64_t* keys = keys_ + output * width_;
    uint64_t* tags = tags_ + output * width_;
    for (int64_t k = 0; k < width_; ++k) entries_.emplace_back(keys[k], tags[k]);
    std::ranges::partial_sort(entries_, entries_.begin() + width_, std::greater());
    for (int64_t k = 0; k < width_; ++k) std::tie(keys[k], tags[k]) = entries_[k];
    entries_.clear();
    bar_ = {};
  }

 private:
  using Entry = std::pair<uint64_t, uint64_t>;
  static constexpr int64_t kSlack = 16;

  int64_t width_;
  uint64_t* keys_;
  uint64_t* tags_;
  std::vector<Entry> entries_;
  Entry bar_;
};

class Histogram {
 public:
  Histogram(const fold::Table& table, std::span<const Address> outputs)
      : edges_(std::bit_cast<const double*>(outputs[1]), table.bins() + 1),
        totals_(std::bit_cast<uint64_t*>(outputs[0])),
        counts_(table.width) {}

  void Add(const Frame& frame) {
    const auto* values = FieldOf<double>(frame, 0);
    const auto* kept = FieldOf<uint8_t>(frame, 1);
    const double* edges = edges_.data();
    const int64_t bins = std::ssize(edges_) - 1;
    const double low = edges_.front();
    const double scale = static_cast<double>(bins) / (edges_.back() - low);
    uint64_t* counts = counts_.data();
    for (int64_t k = 0, end = frame.count; k < end; ++k) {
      // Where the bins are even, this guess is nearly always right.
      const double place = (values[k] - low) * scale;
      const int64_t guess =
          place >= 0 && place < static_cast<double>(bins) ? static_cast<int64_t>(place) : 0;
      const bool right = edges[guess] <= values[k] && values[k] < edges[guess + 1];
      counts[right ? guess : Search(values[k])] += kept[k];
    }
  }

  void MoveInto(int64_t output) {
    uint64_t* total = totals_ + output * std::ssize(counts_);
    for (uint64_t& count : counts_) *total++ += std::exchange(count, 0);
  }

 private:
  int64_t Search(double value) const {
    const int64_t bins = std::ssize(edges_) - 1;
    if (value < edges_.front()) return bins;
    if (value > edges_.back()) return bins + 1;
    if (std::isnan(value)) return bins + 2;
    // Without a branch, which would be a toss-up at each step.
    int64_t bin = 0;
    for (int64_t left = bins; left > 1; left -= left / 2) {
      bin += edges_[bin + left / 2] <= value ? left / 2 : 0;
    }
    return bin;
  }

  std::span<const double> edges_;
  uint64_t* totals_;
  std::vector<uint64_t> counts_;
};

template <typename Collector>
void Collect(tbb::task_arena& arena, const Steps& steps, const Task& task,
             std::span<const Address> inputs, std::span<const Address> outputs,
             const std::stop_token& stop) {
  const Schedule s = MakeSchedule(task);
  std::vector<uint64_t> params;
  for (const fold::Constant& param : task.fold.params()) params.push_back(param.bits);
  std::vector<int64_t> index_offsets(std::min(s.block_depth, s.along.extent) +
                                     int64_t{2} * s.variant.lanes);
  for (int64_t k = 0; int64_t& offset : index_offsets)
    offset = k++ * s.along.strides[kIndexOperand];

  std::mutex sharing;
  const auto run = [&](int64_t begin, int64_t end) {
    const int64_t pitch = FieldPitch(std::ssize(index_offsets));
    const Scratch states(2 * pitch);
    Frame frame = {.params = params.data(),
                   .states = states.data(),
                   .pitch = pitch,
                   .inputs = inputs.data(),
                   .depth = 1,
                   .across = s.along.strides,
                   .index_offsets = index_offsets.data()};
    std::vector collectors(s.block_outputs, Collector(*task.table, outputs));

    for (int64_t item = begin; item < end && !stop.stop_requested(); ++item) {
      const int64_t strip = item % s.strips;
      const std::span<Collector> own = std::span(collectors).first(s.OutputsAt(strip));
      Positions origin = task.plan.origin;
      Advance(s.strip_loops, strip, origin);
      for (int64_t step = s.FirstStep(item / s.strips);
           step < s.FirstStep(item / s.strips + 1) && !stop.stop_requested(); ++step) {
        frame.origin = origin;
        frame.count = s.DepthAt(step);
        Advance(s.step_loops, step, frame.origin);
        for (Collector& collector : own) {
          steps.reset(&frame);
          steps.accumulate(&frame);
          collector.Add(frame);
          for (int k = 0; k < kOperands; ++k) frame.origin[k] += s.across.strides[k];
        }
      }

      std::unique_lock lock(sharing, std::defer_lock);
      if (s.slices > 1) lock.lock();
      for (int64_t k = 0; Collector & collector : own) {
        collector.MoveInto(origin[kResultOperand] + k++ * s.across.strides[kResultOperand]);
      }
    }
  };
  Spread(arena, s.strips * s.slices,
         s.block_outputs * (task.plan.length / s.slices + task.table->width), run);
}

}  // namespace

void DriveTable(tbb::task_arena& arena, const Steps& steps, const Task& task,
                std::span<const Address> inputs, std::span<const Address> outputs,
                const std::stop_token& stop) {
  const auto collect =
      task.table->kind == fold::Table::kSelection ? Collect<Selection> : Collect<Histogram>;
  collect(arena, steps, task, inputs, outputs, stop);
}

}  // namespace warpfold::cpu
