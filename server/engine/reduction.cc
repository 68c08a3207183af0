#include "server/engine/reduction.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/reason.h"
#include "common/status.h"
#include "common/text.h"
#include "server/engine/accumulator.h"
#include "server/engine/description.h"
#include "server/engine/estimate.h"
#include "server/engine/intake.h"
#include "server/engine/request.h"
#include "server/engine/results.h"
#include "server/engine/sources.h"
#include "server/fold/fusion.h"

namespace warpfold {
namespace {

class Call {
 public:
  Call(Resources& resources, Runner& runner, const ReduceRequest& request, const Setting& setting)
      : options_(resources.options),
        runner_(runner),
        request_(request),
        inflow_(setting.inflow),
        open_ended_(std::ranges::any_of(request.inputs, IsOpenEnded)),
        sources_(resources, request, setting.steps),
        description_(resources, runner, request, sources_),
        results_(resources, request, setting, sources_) {}

  absl::StatusOr<Outcome> Run() {
    WF_RETURN_IF_ERROR(CheckRequest(request_));
    if (sources_.awaiting() && inflow_ == nullptr) {
      return Invalid("a tensor can be streamed only in ReduceStream");
    }
    WF_RETURN_IF_ERROR(sources_.Locate(runner_.stop()));
    runner_.execution().device = sources_.station().name();
    WF_RETURN_IF_ERROR(description_.Update());
    if (sources_.awaiting()) {
      WF_RETURN_IF_ERROR(Receive());
      WF_RETURN_IF_ERROR(DescribeAgain());
    }
    WF_RETURN_IF_ERROR(CheckNotTooEmpty());
    WF_RETURN_IF_ERROR(Reserve());
    WF_RETURN_IF_ERROR(Compute());

    const int64_t reduced_bytes = ReducedBytes();
    WF_RETURN_IF_ERROR(sources_.EndReading());
    WF_ASSIGN_OR_RETURN(Outcome outcome, results_.Deliver(runner_, recipe()));
    outcome.reduced_bytes = reduced_bytes;
    return outcome;
  }

 private:
  const Problem& problem() const { return description_.problem(); }
  const fold::FusedReductions& recipe() const { return *description_.recipe(); }
  const Tuning& tuning() const { return request_.spec.tuning; }

  // Whether each output's elements can go all the way to its result, with no state that lasts.
  bool one_step() const {
    if (HasStates(request_) || recipe().has_tables()) return false;
    if (recipe().grouped()) {
      return !sources_.awaiting() && !slabs_ && !request_.shard && problem().length > 0;
    }
    if (!slabs_) return true;
    return description_.first_reduced() > slabs_->axis() && !open_ended_ &&
           request_.spec.order == Order::kRowMajor;
  }

  absl::Status CheckNotTooEmpty() const {
    const StateHeader& header = description_.header();
    if (header.count > 0 || recipe().grouped() || request_.partial || !results_.wanted())
      return absl::OkStatus();
    return fold::Fuse(request_.spec.reductions, header.inputs, /*empty_axis=*/true).status();
  }

  // Allocates whatever is known by now and has no memory yet.
  absl::Status Reserve() {
    if (description_.recipe() != nullptr && !one_step() && !accumulator_) {
      accumulator_.emplace(runner_, sources_.station(), recipe());
    }
    if (!description_.complete() || std::exchange(reserved_, true)) return absl::OkStatus();
    WF_RETURN_IF_ERROR(results_.Reserve(description_));
    if (!accumulator_) return absl::OkStatus();
    return accumulator_->Reserve(*ElementCount(description_.header().shape));
  }

  // The runner sees the work only slab by slab, and after the caller has sent it.
  absl::Status AdmitStream() const {
    if (sources_.inputs.empty()) return absl::OkStatus();
    std::vector<TensorType> types;
    types.reserve(sources_.inputs.size());
    for (const Array& input : sources_.inputs) types.push_back({input.dtype, input.layout});
    return runner_.Admit(
        LeastSeconds(sources_.station(), recipe().whole(), types, problem(), tuning()));
  }

  // Takes in what is streamed, reducing slabs as they come.
  absl::Status Receive() {
    WF_RETURN_IF_ERROR(AdmitStream());
    // Each slab visits every group's state, so many groups call for larger slabs.
    const int64_t slab_bytes =
        options_.slab_bytes * std::clamp<int64_t>(request_.num_groups >> 16, 1, 8);
    WF_ASSIGN_OR_RETURN(slabs_, Slabs::Cut(request_.inputs, problem().shape, slab_bytes,
                                           sources_.station().host().buffers()));
    WF_RETURN_IF_ERROR(Reserve());

    Intake intake(runner_);
    WF_RETURN_IF_ERROR(TryEachOperand(request_, [&](const Operand& operand, int number) {
      Array& array = sources_.operand(number);
      if (!IsStreamed(operand)) {
        WF_ASSIGN_OR_RETURN(array, runner_.Bring(sources_.station(), array));
        array.block = Pin(std::move(array.block));
      } else if (!slabs_ || !slabs_->Flows(number)) {
        WF_ASSIGN_OR_RETURN(
            array, Array::Allocate(sources_.station(), Pool::kWorking, array.dtype, array.layout));
        intake.Gather(number, OperandName(request_, number), array);
      }
      return absl::OkStatus();
    }));

    description_.TakeStates();  // They are opened again afterwards.
    sources_.BeginStream();
    WF_RETURN_IF_ERROR(intake.Receive(*inflow_, slabs_ ? &*slabs_ : nullptr,
                                      [this](const Slab& slab) { return TakeSlab(slab); }));
    std::vector<Array>& inputs = sources_.inputs;
    for (size_t k = 0; k < inputs.size(); ++k) {
      if (IsOpenEnded(request_.inputs[k])) inputs[k].layout.shape[0] = slabs_->shape()[0];
    }
    return sources_.EndStream(runner_.stop());
  }

  absl::Status TakeSlab(const Slab& slab) {
    if (open_ended_) {
      Shape so_far = problem().shape;
      so_far[0] = slab.origin[0] + slab.shape[0];
      WF_RETURN_IF_ERROR(CheckElements(so_far, options_));
    }
    std::vector<Array> parts;
    for (int k = 0; k < std::ssize(sources_.inputs); ++k) {
      Array& part = parts.emplace_back(sources_.inputs[k].Part(slab.origin, slab.shape));
      if (slabs_->Flows(k))
        part = {part.dtype, {part.layout.shape}, Place::OnHost(slab.bytes[k].data())};
    }
    int64_t first_output = 0;
    for (size_t axis = 0; axis < slab.origin.size(); ++axis) {
      if (!problem().reduced[axis])
        first_output = first_output * problem().shape[axis] + slab.origin[axis];
    }
    const Problem block = BlockOf(problem(), slab.origin, slab.shape);
    WF_RETURN_IF_ERROR(CheckLimits(block, tuning(), options_));
    if (sources_.keys) return TakeGrouped(parts, block, slab.origin);
    if (accumulator_) return accumulator_->Take(parts, block, first_output, tuning());

    std::vector<Array> results = results_.values();
    for (Array& result : results) result.layout = {block.result.shape, {}, first_output};
    return runner_.Run({recipe().whole(), parts, results, block, tuning()});
  }

  // Once the keys are here, and before the first element is reduced if the axis is known by then.
  absl::Status OpenGrouping() {
    const size_t axis = description_.first_reduced();
    if (!grouping_) {
      WF_ASSIGN_OR_RETURN(Grouping opened, Grouping::Open(runner_, sources_.station(), request_,
                                                          *sources_.keys, axis));
      grouping_.emplace(std::move(opened));
    }
    if (axis == 0 && open_ended_ && sources_.awaiting()) return absl::OkStatus();
    return grouping_->CheckExtent(problem().shape[axis]);
  }

  absl::Status TakeGrouped(std::span<const Array> inputs, const Problem& block,
                           std::span<const int64_t> origin) {
    WF_RETURN_IF_ERROR(OpenGrouping());
    return accumulator_->TakeGrouped(inputs, block, origin, description_.header().shape,
                                     *grouping_);
  }

  absl::Status ReduceGroups() {
    WF_RETURN_IF_ERROR(OpenGrouping());
    const absl::Cleanup unpin = [this] { grouping_.reset(); };
    const std::vector<Array>& results = results_.values();
    if (results.front().bytes() == 0) return absl::OkStatus();
    WF_ASSIGN_OR_RETURN(const Cut cut, grouping_->CutAt(0, problem().length,
                                                        recipe().MayScatter(problem().outputs)));
    return ReduceRuns(runner_, recipe(), sources_.inputs, problem(), grouping_->axis(), cut,
                      results);
  }

  // Slabs have been numbered on from the count that a running state had when the stream began.
  absl::Status DescribeAgain() {
    const int64_t numbered_from = problem().first_index;
    WF_RETURN_IF_ERROR(description_.Update());
    if (!request_.running || !slabs_ || problem().first_index == numbered_from) {
      return absl::OkStatus();
    }
    return Failure(
        Reason::kStateChanged, "running state ", Quoted(request_.running->name),
        " changed during the stream, so its indices would be wrong; try again, or give a shard");
  }

  // Reduces what no slab has, merges the states, and finishes.
  absl::Status Compute() {
    const std::vector<Array>& inputs = sources_.inputs;
    const std::vector<Array>& results = results_.values();
    if (!accumulator_) {
      if (sources_.keys) return ReduceGroups();
      return slabs_ ? absl::OkStatus()
                    : runner_.Run({recipe().whole(), inputs, results, problem(), tuning()});
    }
    StateHeader header = description_.header();
    const int64_t outputs = *ElementCount(header.shape);
    if (slabs_ && problem().length == 0) WF_RETURN_IF_ERROR(accumulator_->Reset(outputs));
    if (slabs_ && sources_.keys) WF_RETURN_IF_ERROR(OpenGrouping());
    if (!slabs_ && !inputs.empty()) {
      WF_RETURN_IF_ERROR(sources_.keys
                             ? TakeGrouped(inputs, problem(), Shape(problem().shape.size()))
                             : accumulator_->Take(inputs, problem(), 0, tuning()));
    }
    grouping_.reset();  // Its pin would make the call copy a tensor that it writes to.
    for (const PackedState& state : description_.TakeStates()) {
      WF_RETURN_IF_ERROR(accumulator_->Absorb(state));
    }

    if (results_.wanted()) {
      WF_RETURN_IF_ERROR(request_.partial ? accumulator_->Pack(header, results[0])
                                          : accumulator_->Finish(results, header.count));
    }
    const std::optional<Array>& running_state = results_.running_state();
    if (!running_state) return absl::OkStatus();
    if (request_.running->reset) {
      header.count = 0;
      WF_RETURN_IF_ERROR(accumulator_->Reset(outputs));
    }
    return accumulator_->Pack(header, *running_state);
  }

  int64_t ReducedBytes() const {
    if (problem().outputs == 0 || problem().length == 0) return 0;
    int64_t bytes = 0;
    for (const Array& input : sources_.inputs) bytes += input.bytes();
    return bytes;
  }

  const EngineOptions& options_;
  Runner& runner_;
  const ReduceRequest& request_;
  Inflow* const inflow_;
  const bool open_ended_;

  Sources sources_;
  Description description_;
  Results results_;
  bool reserved_ = false;
  std::optional<Slabs> slabs_;
  std::optional<Grouping> grouping_;
  std::optional<Accumulator> accumulator_;
};

}  // namespace

absl::StatusOr<Outcome> RunReduction(Resources& resources, Runner& runner,
                                     const ReduceRequest& request, const Setting& setting) {
  return Call(resources, runner, request, setting).Run();
}

}  // namespace warpfold
