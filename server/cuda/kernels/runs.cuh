// The kernel for segments and sorted groups. A team of up to a warp takes one run of one output.
// The host has cut long runs into pieces, so no team has much more to do than another.
#pragma once

#include "arguments.cuh"
#include "load.cuh"
#include "team.cuh"

namespace warpfold::kernel {

template <typename Config, typename Fold, typename Arguments>
class RunReducer {
 public:
  WF_DEVICE explicit RunReducer(const Arguments& args) : args_(args), cut_(args.call.cut) {}

  WF_DEVICE void Run() const {
    const Geometry& geometry = args_.geometry;
    const Leg& leg = args_.call.leg;
    const u32 member = threadIdx.x % u32(geometry.team);
    for (Word batch = leg.first_item + blockIdx.x; batch < leg.end_item; batch += gridDim.x) {
      // Neighbouring teams take neighbouring outputs of one run. Idle ones still shuffle.
      const Word item = batch * geometry.slots + threadIdx.x / u32(geometry.team);
      const bool active = item < geometry.packs;
      const Word run = item / cut_.outputs;
      const auto origin =
          Cursor<Word>{}.Into(args_.kept, int(geometry.kept_loops), item % cut_.outputs);

      State state = active ? Accumulate(origin, run, member) : Fold::Identity(args_);
      JoinTeam<Config, Fold>(args_, state);
      if (active && member == 0)
        Fold::Finish(args_, state, origin.at[kResult] + run * cut_.result_stride);
    }
  }

 private:
  using State = typename Fold::State;

  WF_DEVICE State Accumulate(const Cursor<Word>& origin, Word run, u32 member) const {
    const auto* offsets = reinterpret_cast<const Word*>(cut_.offsets);
    const auto* order = reinterpret_cast<const Word*>(cut_.order);
    const Loop& axis = args_.reduced[0];
    State state = Fold::Identity(args_);
#pragma unroll(Config::kUnroll)
    for (Word at = offsets[run] + member, end = offsets[run + 1]; at < end;
         at += args_.geometry.team) {
      const Cursor<Word> element = origin.Along(axis, order != nullptr ? order[at] : at);
      const Indexer<1> index = {u64(args_.call.first_index + element.at[kIndex])};
      state = Fold::Combine(args_, state,
                            Fold::Take(args_, Fold::template Load<1>(args_, element, axis), index));
    }
    return state;
  }

  const Arguments& args_;
  const Cut& cut_;
};

}  // namespace warpfold::kernel
