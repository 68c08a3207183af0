#include "server/cpu/drivers/strip_folder.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace warpfold::cpu {

StripFolder::StripFolder(const Steps& steps, const Task& task, const Schedule& schedule,
                         std::span<const Address> inputs, const std::stop_token& stop)
    : steps_(steps),
      task_(task),
      s_(schedule),
      cut_(inputs.subspan(task.fold.inputs().size())),
      stop_(stop),
      params_(ParamsOf(task)) {
  const int64_t capacity = s_.block_outputs * s_.copies + int64_t{2} * s_.variant.lanes;
  base_ = {.params = params_.data(),
           .pitch = FieldPitch(capacity),
           .inputs = inputs.data(),
           .across = s_.across.strides,
           .along = s_.along.strides,
           .elements = task.plan.count};
  state_bytes_ = base_.pitch * std::ssize(task.fold.fields());
  if (s_.variant.form != Form::kThinColumns) return;

  for (int64_t k = 0; k < capacity; ++k) {
    index_offsets_.push_back(k / s_.across.extent * s_.along.strides[kIndexOperand]);
  }
  base_.index_offsets = index_offsets_.data();
  for (int64_t& stride : base_.along) stride *= s_.copies;
}

Positions StripFolder::OriginOf(int64_t strip) const {
  Positions origin = task_.plan.origin;
  Advance(s_.strip_loops, strip, origin);
  return origin;
}

void StripFolder::Accumulate(int64_t strip, int64_t slice, std::byte* states,
                             const BeforeStep& before_step) const {
  const int64_t begin = s_.FirstStep(slice);
  const int64_t end = s_.FirstStep(slice + 1);
  AccumulateRun(strip, begin, end, states, before_step);
  for (int64_t run = begin + s_.steps_per_run; run < end && !stop_.stop_requested();
       run += s_.steps_per_run) {
    const Scratch more(state_bytes_);
    AccumulateRun(strip, run, end, more.data(), before_step);
    Merge(states, more.data(), 0, s_.OutputsAt(strip));
  }
}

// The same for the run of steps that starts at `begin`.
void StripFolder::AccumulateRun(int64_t strip, int64_t begin, int64_t end, std::byte* states,
                                const BeforeStep& before_step) const {
  const int64_t outputs = s_.OutputsAt(strip);
  const Positions origin = OriginOf(strip);
  Frame frame = base_;
  frame.states = states;
  frame.count = outputs * s_.copies;
  steps_.reset(&frame);

  end = std::min(end, begin + s_.steps_per_run);
  for (int64_t step = begin; step < end && !stop_.stop_requested(); ++step) {
    if (before_step) before_step(step);
    frame.origin = origin;
    Advance(s_.step_loops, step, frame.origin);
    task_.runs ? AddRuns(frame, strip, step) : AddBlock(frame, outputs, s_.DepthAt(step));
  }

  for (int64_t copies = s_.copies / 2; copies >= 1; copies /= 2) {
    frame.count = outputs * copies;
    if (s_.variant.form == Form::kRows) {
      steps_.halve(&frame);
    } else {
      Merge(states, states, frame.count, frame.count);
    }
  }
}

void StripFolder::AddBlock(Frame& frame, int64_t outputs, int64_t depth) const {
  if (s_.layer) return AddLayers(frame, outputs, depth);
  const int64_t side_by_side = s_.variant.form == Form::kThinColumns ? s_.copies : 1;
  frame.count = outputs * side_by_side;
  frame.depth = depth / side_by_side;
  steps_.accumulate(&frame);
  if (depth % side_by_side == 0) return;

  frame.Move(frame.along, frame.depth);
  frame.count = outputs * (depth % side_by_side);
  frame.depth = 1;
  steps_.accumulate(&frame);
}

void StripFolder::AddLayers(Frame frame, int64_t outputs, int64_t depth) const {
  frame.count = s_.layer->extent;
  frame.depth = depth;
  for (; frame.first < outputs; frame.first += frame.count) {
    steps_.accumulate(&frame);
    frame.Move(s_.layer->strides);
  }
}

void StripFolder::AddRuns(Frame frame, int64_t strip, int64_t step) const {
  const Runs& runs = *task_.runs;
  frame.count = s_.OutputsAt(strip);
  frame.depth = s_.DepthAt(step);
  const auto* offsets = std::bit_cast<const int64_t*>(cut_[0]);
  frame.offsets = offsets + s_.FirstRun(strip);
  if (runs.kind == Runs::kSorted) {
    frame.order = std::bit_cast<const int64_t*>(cut_[1]);
    frame.order_end = offsets[runs.count];
  }
  frame.longest = runs.longest;
  if (!s_.layer) return steps_.accumulate(&frame);
  const int64_t outputs = std::exchange(frame.count, s_.layer->extent);
  for (; frame.first < outputs; frame.first += frame.count, ++frame.offsets) {
    steps_.accumulate(&frame);
  }
}

void StripFolder::Merge(std::byte* states, const std::byte* others, int64_t first,
                        int64_t count) const {
  Frame frame = base_;
  frame.states = states;
  frame.others = others;
  frame.first = first;
  frame.count = count;
  steps_.merge(&frame);
}

}  // namespace warpfold::cpu
