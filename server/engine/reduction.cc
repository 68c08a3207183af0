#include "server/engine/reduction.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "common/text.h"
#include "server/engine/accumulator.h"
#include "server/engine/destination.h"
#include "server/engine/intake.h"
#include "server/engine/request.h"
#include "server/engine/writes.h"
#include "server/fold/fusion.h"

namespace warpfold {
namespace {

bool IsStreamed(const Operand& operand) { return std::holds_alternative<Streamed>(operand); }

std::string StateName(size_t k) { return absl::StrCat("states[", k, "]"); }

// bool, integer, float, complex.
int KindOf(DType type) { return IsComplex(type) ? 3 : IsFloat(type) ? 2 : IsInteger(type) ? 1 : 0; }

// The steps, in the order that Run takes them:
//
//   Locate    claim the names, find the operands, and pick a station
//   Describe  settle the problem and the recipe, and check the partial states against them
//   Reserve   check the destinations, and allocate the state and the results
//   Receive   take in what is streamed, reducing slabs as they come; then Describe again
//   Compute   reduce what is left, merge the states, and finish
//   Deliver   write to resident tensors, all at once
class Call {
 public:
  Call(Resources& resources, Runner& runner, const ReduceRequest& request, const Setting& setting)
      : resources_(resources),
        runner_(runner),
        request_(request),
        setting_(setting),
        resolver_(resources.regions, setting.steps),
        awaiting_(std::ranges::any_of(request.inputs, IsStreamed) ||
                  std::ranges::any_of(request.states, IsStreamed)),
        open_ended_(std::ranges::any_of(request.inputs, IsOpenEnded)) {}

  absl::StatusOr<Outcome> Run() {
    WF_RETURN_IF_ERROR(CheckRequest(request_));
    WF_RETURN_IF_ERROR(Locate());
    ++station_->requests;
    const absl::Cleanup leave = [this] { --station_->requests; };

    WF_RETURN_IF_ERROR(Describe());
    if (awaiting_) {
      WF_RETURN_IF_ERROR(Receive());
      WF_RETURN_IF_ERROR(Describe());
    }
    WF_RETURN_IF_ERROR(Reserve());
    WF_RETURN_IF_ERROR(Compute());
    WF_RETURN_IF_ERROR(resolver_.CheckRegions());
    return Deliver();
  }

 private:
  bool has_states() const {
    return request_.partial || request_.running || !request_.states.empty();
  }
  size_t result_count() const { return request_.partial ? 1 : request_.spec.reductions.size(); }

  const Destination& DestinationOf(size_t result) const {
    static const Destination kReturn;
    return request_.destinations.empty() ? kReturn : request_.destinations[result];
  }

  absl::Status Claim(bool with_operands) {
    WF_ASSIGN_OR_RETURN(Store::Needs needs, NeedsOf(request_, with_operands));
    WF_ASSIGN_OR_RETURN(claim_, resources_.store.Acquire(std::move(needs), runner_.stop()));
    if (!request_.running) return absl::OkStatus();
    return claim_.CheckVersion(request_.running->name, request_.running->if_version);
  }

  absl::Status Locate() {
    if (awaiting_ && setting_.inflow == nullptr) {
      return Invalid("a tensor can be streamed only in ReduceStream");
    }
    WF_RETURN_IF_ERROR(Claim(/*with_operands=*/true));
    for (const Operand& input : request_.inputs) {
      WF_ASSIGN_OR_RETURN(Array array,
                          Within(InputName(inputs_.size()), resolver_.Resolve(input, claim_)));
      inputs_.push_back(std::move(array));
    }
    for (const Operand& state : request_.states) {
      WF_ASSIGN_OR_RETURN(Array array,
                          Within(StateName(states_.size()), resolver_.Resolve(state, claim_)));
      states_.push_back(std::move(array));
    }

    // The first of these wins: an operand's device, the running state's, a destination's.
    const auto prefer = [this](Station* station) {
      station_ = station_ != nullptr ? station_ : station;
    };
    for (const Array& input : inputs_) prefer(input.base.station);
    for (const Array& state : states_) prefer(state.base.station);
    if (const Resident* running = Running()) prefer(running->array.base.station);
    for (const Destination& destination : request_.destinations) {
      WF_ASSIGN_OR_RETURN(Station * station, StationOf(destination, claim_, resources_.stations));
      prefer(station);
    }
    prefer(&*std::ranges::min_element(resources_.stations, {},
                                      [](const Station& s) { return s.requests.load(); }));
    runner_.execution().device = station_->name();
    return absl::OkStatus();
  }

  const Resident* Running() const {
    return request_.running ? claim_.Peek(request_.running->name) : nullptr;
  }

  absl::Status Describe() {
    header_.count = 0;
    if (!inputs_.empty()) WF_RETURN_IF_ERROR(DescribeInputs());
    packed_.clear();
    for (size_t k = 0; k < states_.size(); ++k) {
      if (awaiting_ && IsStreamed(request_.states[k])) continue;
      WF_RETURN_IF_ERROR(Within(StateName(k), Adopt(states_[k])));
    }
    if (request_.running) WF_RETURN_IF_ERROR(DescribeRunningState());
    if (header_.count > 0 || awaiting_ || request_.partial || !wants_results())
      return absl::OkStatus();
    return fold::Fuse(request_.spec.reductions, header_.inputs, /*empty_axis=*/true).status();
  }

  absl::Status DescribeInputs() {
    std::vector<TensorType> types;
    header_.inputs.clear();
    for (const Array& input : inputs_) {
      types.push_back({input.dtype, input.layout});
      header_.inputs.push_back(input.dtype);
    }
    if (open_ended_ && awaiting_) WF_RETURN_IF_ERROR(CheckOpenEnded(request_.inputs, types));
    WF_ASSIGN_OR_RETURN(problem_, MakeProblem(types, request_.spec, request_.shard));
    WF_RETURN_IF_ERROR(CheckLimits(problem_, request_.spec.tuning, resources_.options));
    header_.shape = problem_.result.shape;
    header_.count = problem_.length;
    return ChooseRecipe();
  }

  absl::Status DescribeRunningState() {
    const std::string& name = request_.running->name;
    const Resident* running = Running();
    if (running == nullptr && inputs_.empty() && states_.empty())
      return claim_.Find({name}).status();
    int64_t taken = 0;
    if (running != nullptr) {
      WF_RETURN_IF_ERROR(
          Within(absl::StrCat("running state ", Quoted(name)), Adopt(running->array)));
      taken = packed_.back().header.count;
    }
    if (inputs_.empty() || request_.shard || !recipe_->whole().uses_index())
      return absl::OkStatus();

    // Slabs have been numbered on from the count that the state had when the stream began.
    if (slabs_ && taken != indexed_from_) {
      return absl::AbortedError(absl::StrCat(
          "running state ", Quoted(name),
          " changed during the stream, so its indices would be wrong; try again, or give a shard"));
    }
    problem_.first_index = indexed_from_ = taken;
    return absl::OkStatus();
  }

  // Without inputs, the first state says what the others must be.
  absl::Status Adopt(const Array& bytes) {
    WF_ASSIGN_OR_RETURN(PackedState state, PackedState::Open(runner_, *station_, bytes));
    if (recipe_ == nullptr) {
      header_.inputs = state.header.inputs;
      header_.shape = state.header.shape;
      WF_RETURN_IF_ERROR(ChooseRecipe());
    }
    if (!shape_known()) header_.shape = state.header.shape;
    WF_RETURN_IF_ERROR(state.Check(header_, *recipe_));
    header_.count += state.header.count;
    if (header_.count > kMaxElements) return Invalid("the states have over 2^58 elements in all");
    packed_.push_back(std::move(state));
    return absl::OkStatus();
  }

  // A result takes the type of the tensor that it goes into, straight from the wide state.
  absl::Status ChooseRecipe() {
    if (recipe_ != nullptr) return absl::OkStatus();
    WF_ASSIGN_OR_RETURN(recipe_, resources_.recipes.Get(request_.spec.reductions, header_.inputs));
    if (has_states()) header_.signature = recipe_->signature();

    std::vector<Reduction> converted;
    for (size_t k = 0; k < request_.destinations.size() && !request_.partial; ++k) {
      WF_ASSIGN_OR_RETURN(const Resident* target, TargetOf(request_.destinations[k], claim_));
      if (target == nullptr || request_.spec.reductions[k].out_dtype) continue;
      const DType own = recipe_->whole().outputs()[k].dtype;
      const DType wanted = target->array.dtype;
      if (own == wanted || KindOf(wanted) < KindOf(own) || IsFloat8(wanted)) continue;
      if (converted.empty()) converted = request_.spec.reductions;
      converted[k].out_dtype = wanted;
    }
    if (!converted.empty()) {
      WF_ASSIGN_OR_RETURN(recipe_, resources_.recipes.Get(converted, header_.inputs));
    }
    return absl::OkStatus();
  }

  bool shape_known() const { return !(awaiting_ && open_ended_ && !problem_.reduced[0]); }

  // A state that only takes data in is not finished, and so is never too empty for that.
  bool wants_results() const {
    const auto discards = [](const Destination& d) { return d.kind == Destination::kDiscard; };
    return !has_states() || setting_.keep_results || request_.destinations.empty() ||
           !std::ranges::all_of(request_.destinations, discards);
  }

  // Whether one kernel can take each output's elements all the way to its result.
  bool one_step() const {
    if (has_states()) return false;
    if (!slabs_) return true;
    const auto first_reduced = std::ranges::find(problem_.reduced, true) - problem_.reduced.begin();
    return std::cmp_greater(first_reduced, slabs_->axis()) && !open_ended_ &&
           request_.spec.order == Order::kRowMajor;
  }

  absl::Status Reserve() {
    if (!one_step() && !accumulator_) accumulator_.emplace(runner_, *station_, *recipe_);
    if (!shape_known() || std::exchange(reserved_, true)) return absl::OkStatus();

    if (wants_results()) WF_RETURN_IF_ERROR(ReserveResults());
    if (accumulator_) WF_RETURN_IF_ERROR(accumulator_->Reserve(*ElementCount(header_.shape)));
    if (!request_.running || !WritesRunningState(request_)) return absl::OkStatus();
    const Resident* running = Running();
    WF_ASSIGN_OR_RETURN(const int64_t size, PackedSize(header_, *recipe_));
    WF_ASSIGN_OR_RETURN(
        next_running_,
        Array::Allocate(running != nullptr ? *running->array.base.station : *station_,
                        Pool::kResident, DType::kU8, {{size}}));
    return absl::OkStatus();
  }

  absl::Status ReserveResults() {
    Layout layout = {header_.shape};
    if (request_.partial) {
      WF_ASSIGN_OR_RETURN(const int64_t size, PackedSize(header_, *recipe_));
      layout = {{size}};
    } else if (request_.spec.order == Order::kColumnMajor) {
      layout.strides = DenseStrides(layout.shape, Order::kColumnMajor);
    }
    const auto type_of = [&](size_t k) {
      return request_.partial ? DType::kU8 : recipe_->whole().outputs()[k].dtype;
    };

    int64_t returned_each = 0;
    for (size_t k = 0; k < result_count(); ++k) {
      if (DestinationOf(k).kind == Destination::kReturn) returned_each += SizeOf(type_of(k));
    }
    if (returned_each > 0 &&
        *ElementCount(layout.shape) > setting_.returnable_bytes / returned_each) {
      return absl::ResourceExhaustedError(
          absl::StrCat("results of shape ", ShapeToString(layout.shape), " take ", returned_each,
                       " bytes an element; the reply has room for ", setting_.returnable_bytes,
                       " bytes (--max-message-bytes), and ReduceStream has no such limit"));
    }
    for (size_t k = 0; k < result_count(); ++k) {
      WF_ASSIGN_OR_RETURN(results_.emplace_back(),
                          MakeRoom(DestinationOf(k), claim_, *station_, type_of(k), layout));
    }
    return absl::OkStatus();
  }

  absl::Status Receive() {
    WF_ASSIGN_OR_RETURN(slabs_,
                        Slabs::Cut(request_.inputs, problem_.shape, resources_.options.slab_bytes));
    if (recipe_ != nullptr) WF_RETURN_IF_ERROR(Reserve());

    Intake intake(runner_);
    const auto prepare = [&](int tensor, std::string name, const Operand& operand, Array& array) {
      if (!IsStreamed(operand)) {
        WF_ASSIGN_OR_RETURN(array, runner_.Bring(*station_, array));
        array.block = Pin(std::move(array.block));
      } else if (!slabs_ || !slabs_->Flows(tensor)) {
        WF_ASSIGN_OR_RETURN(array, Within(name, Array::Allocate(*station_, Pool::kWorking,
                                                                array.dtype, array.layout)));
        intake.Gather(tensor, std::move(name), array);
      }
      return absl::OkStatus();
    };
    for (int k = 0; k < std::ssize(inputs_); ++k) {
      WF_RETURN_IF_ERROR(prepare(k, InputName(k), request_.inputs[k], inputs_[k]));
    }
    for (int k = 0; k < std::ssize(states_); ++k) {
      WF_RETURN_IF_ERROR(prepare(kMaxInputs + k, StateName(k), request_.states[k], states_[k]));
    }

    // The caller sets the pace from here, so nobody is made to wait for this call.
    packed_.clear();
    claim_ = {};
    WF_RETURN_IF_ERROR(intake.Receive(*setting_.inflow, slabs_ ? &*slabs_ : nullptr,
                                      [this](const Slab& slab) { return TakeSlab(slab); }));
    awaiting_ = false;
    for (size_t k = 0; k < inputs_.size(); ++k) {
      if (IsOpenEnded(request_.inputs[k])) inputs_[k].layout.shape[0] = slabs_->shape()[0];
    }
    return Claim(/*with_operands=*/false);
  }

  absl::Status TakeSlab(const Slab& slab) {
    if (open_ended_) {
      Shape so_far = problem_.shape;
      so_far[0] = slab.origin[0] + slab.shape[0];
      WF_RETURN_IF_ERROR(CheckElements(so_far, resources_.options));
    }
    std::vector<Array> parts;
    for (int k = 0; k < std::ssize(inputs_); ++k) {
      Array& part = parts.emplace_back(inputs_[k].Part(slab.origin, slab.shape));
      if (slabs_->Flows(k))
        part = {part.dtype, {part.layout.shape}, Place::OnHost(slab.bytes[k].data())};
    }
    int64_t first_output = 0;
    for (size_t axis = 0; axis < slab.origin.size(); ++axis) {
      if (!problem_.reduced[axis])
        first_output = first_output * problem_.shape[axis] + slab.origin[axis];
    }
    const Problem block = BlockOf(problem_, slab.origin, slab.shape);
    WF_RETURN_IF_ERROR(CheckLimits(block, request_.spec.tuning, resources_.options));
    if (accumulator_) return accumulator_->Take(parts, block, first_output, request_.spec.tuning);

    std::vector<Array> results = results_;
    for (Array& result : results) result.layout = {block.result.shape, {}, first_output};
    return runner_.Run({recipe_->whole(), parts, results, block, request_.spec.tuning});
  }

  absl::Status Compute() {
    const Tuning& tuning = request_.spec.tuning;
    if (!accumulator_) {
      return slabs_ ? absl::OkStatus()
                    : runner_.Run({recipe_->whole(), inputs_, results_, problem_, tuning});
    }
    const int64_t outputs = *ElementCount(header_.shape);
    if (slabs_ && problem_.length == 0) WF_RETURN_IF_ERROR(accumulator_->Reset(outputs));
    if (!slabs_ && !inputs_.empty())
      WF_RETURN_IF_ERROR(accumulator_->Take(inputs_, problem_, 0, tuning));
    for (const PackedState& state : packed_) WF_RETURN_IF_ERROR(accumulator_->Absorb(state));

    if (!results_.empty()) {
      WF_RETURN_IF_ERROR(request_.partial ? accumulator_->Pack(header_, results_[0])
                                          : accumulator_->Finish(results_, header_.count));
    }
    if (!next_running_) return absl::OkStatus();
    if (request_.running->reset) {
      header_.count = 0;
      WF_RETURN_IF_ERROR(accumulator_->Reset(outputs));
    }
    return accumulator_->Pack(header_, *next_running_);
  }

  absl::StatusOr<Outcome> Deliver() {
    Outcome outcome;
    for (const Array& input : inputs_)
      outcome.reduced_bytes += problem_.length > 0 ? input.bytes() : 0;
    // What this call has pinned must not make it copy a tensor that it writes to.
    inputs_.clear();
    states_.clear();
    packed_.clear();

    Writes writes(resources_, runner_, claim_);
    std::vector<std::pair<std::optional<TensorInfo>*, size_t>> staged;
    std::vector<Result>& results = outcome.reply.results;
    results.resize(result_count());
    for (size_t k = 0; k < results.size(); ++k) {
      const Destination& destination = DestinationOf(k);
      results[k].label = request_.partial ? "state" : recipe_->labels()[k];
      results[k].returned = destination.kind == Destination::kReturn;
      if (results[k].returned) results[k].tensor = {results_[k].dtype, results_[k].layout};
      if (!destination.resident()) continue;
      WF_ASSIGN_OR_RETURN(const size_t position, writes.Stage(destination, results_[k]));
      staged.emplace_back(&results[k].resident, position);
      if (setting_.keep_results) results_[k].block = Pin(std::move(results_[k].block));
    }
    if (next_running_) {
      staged.emplace_back(&outcome.reply.running,
                          writes.Stage(*request_.running, *std::move(next_running_)));
    } else if (const Resident* running = Running()) {
      outcome.reply.running = running->Describe();
    }

    WF_ASSIGN_OR_RETURN(const std::vector<TensorInfo> written, writes.Commit());
    for (const auto& [info, position] : staged) *info = written[position];
    outcome.results = std::move(results_);
    return outcome;
  }

  Resources& resources_;
  Runner& runner_;
  const ReduceRequest& request_;
  const Setting& setting_;
  Resolver resolver_;
  bool awaiting_;  // Whether chunks are still to come.
  const bool open_ended_;

  Store::Claim claim_;
  Station* station_ = nullptr;
  std::vector<Array> inputs_;
  std::vector<Array> states_;

  Problem problem_;     // Of the inputs, if there are any.
  StateHeader header_;  // Of the inputs and all the states together.
  std::shared_ptr<const Recipe> recipe_;
  std::vector<PackedState> packed_;  // `states_`, and then the running state.
  int64_t indexed_from_ = 0;

  bool reserved_ = false;
  std::optional<Slabs> slabs_;
  std::optional<Accumulator> accumulator_;
  std::vector<Array> results_;
  std::optional<Array> next_running_;
};

}  // namespace

absl::StatusOr<Outcome> RunReduction(Resources& resources, Runner& runner,
                                     const ReduceRequest& request, const Setting& setting) {
  return Call(resources, runner, request, setting).Run();
}

}  // namespace warpfold
