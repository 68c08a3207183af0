#include "server/engine/planning/request_plan.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <tuple>
#include <utility>

#include "common/reason.h"
#include "common/status.h"
#include "common/text.h"
#include "server/engine/planning/merged_axes.h"
#include "server/engine/planning/nesting.h"
#include "server/engine/planning/step_planner.h"
#include "server/engine/planning/take.h"
#include "server/engine/planning/validation.h"
#include "server/fold/fusion.h"

namespace warpfold {
namespace {

// bool, integer, float, complex.
int KindOf(DType type) { return IsComplex(type) ? 3 : IsFloat(type) ? 2 : IsInteger(type) ? 1 : 0; }

// An upper bound on what kernels read from an input, counting an element each time that it is read.
double BytesRead(const TensorType& input, const Problem& problem) {
  const Footprint span = *FootprintOf(input.layout);
  const int64_t elements = std::max(span.end - span.begin, problem.outputs * problem.length);
  return static_cast<double>(elements) * SizeOf(input.dtype);
}

bool FitsInPlace(double host_bytes, const Compiler& compiler) {
  constexpr double kAnySize = 0x1p62;
  return static_cast<int64_t>(std::min(host_bytes, kAnySize)) <=
         compiler.host_access().in_place_bytes;
}

// Fills in a plan stage by stage, in the order of its members.
class Planner {
 public:
  Planner(RequestPlan& plan, const ReduceRequest& request, const RequestFacts& facts,
          const Compiler& compiler, const EngineOptions& limits)
      : plan_(plan),
        request_(request),
        facts_(facts),
        compiler_(compiler),
        limits_(limits),
        rows_unknown_(facts.provisional && std::ranges::any_of(request.inputs, IsOpenEnded)) {}

  // Finds the problem and the shape of the outputs. Without inputs, the first state gives that.
  absl::Status Measure() {
    StateHeader& header = plan_.header;
    if (facts_.inputs.empty()) {
      header.inputs = facts_.states.front().kind->inputs;
      header.shape = facts_.states.front().kind->shape;
      return absl::OkStatus();
    }
    const std::vector<TensorType> types(facts_.inputs.begin(), facts_.inputs.end());
    if (rows_unknown_) WF_RETURN_IF_ERROR(CheckOpenEnded(request_.inputs, types));
    WF_ASSIGN_OR_RETURN(plan_.problem, MakeProblem(types, request_.spec, request_.shard));
    WF_RETURN_IF_ERROR(CheckLimits(plan_.problem, request_.spec.tuning, limits_));
    plan_.shape_known = !rows_unknown_ || plan_.problem.reduced[0];
    header.inputs.resize(types.size());
    std::ranges::transform(types, header.inputs.begin(), &TensorType::dtype);
    header.count = plan_.problem.length;
    header.shape = plan_.problem.result.shape;
    if (!facts_.keys) return absl::OkStatus();

    const int64_t groups = CountsGroups(request_) ? facts_.counted_groups : request_.num_groups;
    WF_ASSIGN_OR_RETURN(plan_.keys, DescribeKeys(request_, *facts_.keys, plan_.problem, groups));
    if (IsOpenEnded(*KeysOf(request_)) &&
        (plan_.keys->axis > 0 || !IsOpenEnded(request_.inputs[0]))) {
      return Invalid(
          "groups has an unknown length, so it must be for the first axis of an x whose ",
          "first extent is unknown too");
    }
    const size_t axis = plan_.keys->axis;
    if (AxisKnown()) WF_RETURN_IF_ERROR(CheckIdCount(*plan_.keys, plan_.problem.shape[axis], true));
    header.shape = MergedAxes(plan_.problem, request_.spec.keepdims).ShapeWith(plan_.keys->count);
    return Within("the results", ElementCount(header.shape).status());
  }

  // A result takes the type of the tensor that it goes into, so that it is rounded only once.
  absl::Status Fuse(fold::FusionCache& folds) {
    const std::vector<Reduction>& asked = request_.spec.reductions;
    const bool grouped =
        facts_.inputs.empty()
            ? facts_.states.front().kind->signature.starts_with(fold::FusedReductions::kGrouped)
            : plan_.keys.has_value();
    WF_ASSIGN_OR_RETURN(plan_.fused, folds.Get(asked, plan_.header.inputs, grouped));
    if (HasStates(request_) && plan_.fused->needs_whole_slices()) {
      return Invalid("an exact median or quantile has no partial or running state; ",
                     "give relative_error for one that merges");
    }
    if (plan_.fused->whole().uses_index()) {
      WF_RETURN_IF_ERROR(CheckShardOfGroups(request_, plan_.problem));
    }
    if (HasStates(request_)) plan_.header.signature = plan_.fused->signature();

    std::vector<Reduction> converted;
    for (size_t k = 0; k < facts_.target_dtypes.size() && !request_.partial; ++k) {
      const DType own = plan_.fused->whole().outputs()[k].dtype;
      const DType wanted = facts_.target_dtypes[k].value_or(own);
      if (asked[k].out_dtype || own == wanted || KindOf(wanted) < KindOf(own) || IsFloat8(wanted)) {
        continue;
      }
      if (converted.empty()) converted = asked;
      converted[k].out_dtype = wanted;
    }
    if (converted.empty()) return absl::OkStatus();
    WF_ASSIGN_OR_RETURN(plan_.fused, folds.Get(converted, plan_.header.inputs, grouped));
    return absl::OkStatus();
  }

  // Checks that the states suit the request, and adds up their elements.
  absl::Status CheckStates() {
    if (!HasStates(request_)) return absl::OkStatus();
    ProvenanceCheck provenances;
    if (!facts_.inputs.empty()) {
      WF_RETURN_IF_ERROR(provenances.Add(Provenance::Of(request_, plan_.problem), "x"));
    }
    for (size_t k = 0; k < facts_.states.size(); ++k) {
      const StateType& state = facts_.states[k];
      if (state.kind == nullptr) continue;
      const std::string name = StateName(request_, k);
      WF_RETURN_IF_ERROR(Within(name, AddState(state)));
      if (state.contents.provenance) {
        WF_RETURN_IF_ERROR(provenances.Add(*state.contents.provenance, name));
      }
    }
    plan_.header.provenance = provenances.merged();
    plan_.warnings.clear();
    if (provenances.warning()) plan_.warnings.push_back(*provenances.warning());

    // Indices go on from the elements that a running state has.
    if (facts_.states.size() > request_.states.size() && !request_.shard &&
        plan_.fused->whole().uses_index()) {
      plan_.problem.first_index = facts_.states.back().contents.count;
    }
    return absl::OkStatus();
  }

  absl::Status ChooseMode() {
    WF_ASSIGN_OR_RETURN(std::optional<BlockCut> cut,
                        ChooseBlockCut(request_, plan_.problem, plan_.keys, limits_.block_bytes));
    if (!cut && MayCutShared()) {
      const std::vector<TensorType> types(facts_.inputs.begin(), facts_.inputs.end());
      cut = ChooseSharedCut(request_, types, plan_.problem.shape, plan_.keys, limits_.block_bytes,
                            *facts_.working_bytes);
    }
    if (cut && plan_.fused->needs_whole_slices() && FirstReducedAxis(plan_.problem) <= cut->axis) {
      cut.reset();  // The inputs are gathered, or copied, whole.
    }
    // Blocks can go straight to the results if each has all the elements of some dense outputs.
    const bool blocks_need_state =
        cut && (plan_.keys || cut->open_ended || FirstReducedAxis(plan_.problem) <= cut->axis ||
                request_.spec.order != Order::kRowMajor);
    if (facts_.tiling) plan_.tiles = {*facts_.tiling};
    if (!facts_.inputs.empty()) {
      plan_.weight_checks = WeightChecksOf(request_.spec.reductions, *plan_.fused);
    }
    plan_.keeps_state = HasStates(request_) || plan_.fused->has_tables() || blocks_need_state ||
                        TilesNeedState() || !plan_.weight_checks.empty() ||
                        (plan_.keys && plan_.problem.length == 0);
    if (cut) plan_.stream = {*std::move(cut)};
    return absl::OkStatus();
  }

  absl::Status DescribeResults() {
    const StateHeader& header = plan_.header;
    const std::vector<Reduction>& reductions = request_.spec.reductions;
    const bool writes_state = request_.running && WritesRunningState(request_);
    int64_t state_bytes = 0;
    if (request_.partial || writes_state) {
      WF_ASSIGN_OR_RETURN(state_bytes, StateBytes(header, plan_.fused->parts()));
    }
    WF_RETURN_IF_ERROR(CheckResultShapes(header.shape, reductions));
    if (writes_state) plan_.running_state_bytes = state_bytes;
    plan_.stores_sketches = (request_.partial || writes_state) && plan_.fused->has_sketches();

    plan_.results.clear();
    plan_.most_groups = MostGroups();
    if (!plan_.shape_known || OnlyUpdatesState()) return absl::OkStatus();
    if (request_.partial) {
      if (plan_.most_groups) {
        StateHeader smaller = header;
        HoldOnly(*plan_.most_groups, smaller, plan_.fused->parts());
        state_bytes = *StateBytes(smaller, plan_.fused->parts());
      }
      plan_.results.push_back({{DType::kU8, {{state_bytes}}}});
      return absl::OkStatus();
    }
    for (size_t k = 0; k < reductions.size(); ++k) {
      plan_.results.push_back({{plan_.fused->whole().outputs()[k].dtype,
                                plan_.fused->LayoutOf(k, header.shape, request_.spec.order)}});
    }
    // Some operations have no answer for no elements, which fusing them for that case reports.
    if (header.count > 0 || plan_.fused->grouped() || facts_.provisional) return absl::OkStatus();
    return fold::Fuse(reductions, header.inputs, /*empty_axis=*/true).status();
  }

  // What runs before the first chunk, and the first block if its shape is known.
  absl::Status PlanStream() {
    StreamPlan& stream = *plan_.stream;
    // Every block may read the other inputs again, so no limit on those reads is known.
    StepPlanner steps(plan_, request_, compiler_, FitsInPlace(HUGE_VAL, compiler_));
    for (size_t k = 0; k < facts_.inputs.size(); ++k) {
      const bool split = stream.cut.inputs[k].has_value();
      stream.inputs.push_back(split ? PlannedInput{facts_.inputs[k]}
                                    : steps.Bring(facts_.inputs[k], {BufferId::kInput, k}));
    }
    steps.UploadEdges();
    if (stream.cut.shared) steps.PrefetchBlock(std::vector<int64_t>(stream.cut.shape.size()));
    stream.opening = steps.Take();
    if (plan_.keys && !stream.cut.ids) {
      WF_RETURN_IF_ERROR(steps.CheckKeys(*plan_.keys, facts_.keys->location, KeyExtent()));
      stream.key_check = steps.Take();
    }
    if (stream.cut.open_ended) return absl::OkStatus();

    const BlockCut& cut = stream.cut;
    std::vector<int64_t> origin(cut.shape.size());
    const Shape shape = cut.ShapeAt(origin);
    WF_ASSIGN_OR_RETURN(stream.first_block,
                        PlanBlock(plan_, request_, origin, shape, compiler_, limits_));
    int64_t slices = 1;
    for (size_t axis = 0; axis < cut.axis; ++axis) slices *= cut.shape[axis];
    stream.blocks = slices * CeilDiv(cut.shape[cut.axis], cut.run);
    const int64_t full_blocks = slices * (cut.shape[cut.axis] / shape[cut.axis]);
    plan_.least_seconds = static_cast<double>(full_blocks) * stream.first_block->cost.least_seconds;
    if (stream.blocks < 2) return absl::OkStatus();
    cut.Advance(origin);
    WF_ASSIGN_OR_RETURN(stream.later_block, PlanBlock(plan_, request_, origin, cut.ShapeAt(origin),
                                                      compiler_, limits_));
    return absl::OkStatus();
  }

  // What runs before the first tile.
  absl::Status PlanOpeningOfTiles() {
    StepPlanner steps(plan_, request_, compiler_, FitsInPlace(HUGE_VAL, compiler_));
    if (plan_.keys) {
      WF_RETURN_IF_ERROR(
          steps.CheckKeys(*plan_.keys, facts_.keys->location, KeyExtent(), SegmentsDigest()));
    }
    steps.UploadEdges();
    plan_.tiles->opening = steps.Take();
    return absl::OkStatus();
  }

  // Reduces the inputs unless they come in blocks, merges the states, and delivers the results.
  absl::Status PlanSections() {
    plan_.sections.clear();
    if (!plan_.shape_known) return absl::OkStatus();
    StepPlanner steps(plan_, request_, compiler_, PlaceOnHost());
    // A stream's keys have been checked, but only its end shows its length and all its states.
    if (plan_.keys && !plan_.tiles &&
        (!plan_.stream ||
         (!plan_.stream->cut.ids && (plan_.stream->cut.open_ended || SegmentsDigest())))) {
      WF_RETURN_IF_ERROR(
          steps.CheckKeys(*plan_.keys, facts_.keys->location, KeyExtent(), SegmentsDigest()));
    }
    if (plan_.in_blocks()) {
      if (plan_.keeps_state && plan_.problem.length == 0) steps.ResetState();
    } else if (plan_.problem.outputs > 0) {
      std::vector<PlannedInput> inputs;
      inputs.reserve(facts_.inputs.size());
      for (const OperandType& input : facts_.inputs) {
        inputs.push_back(steps.Bring(input, {BufferId::kInput, inputs.size()}));
      }
      steps.UploadEdges();
      steps.Reduce(inputs, plan_.problem, std::vector<int64_t>(plan_.problem.shape.size()));
    }
    steps.CheckWeights();
    if (!facts_.states.empty()) PlanMerges(steps);

    if (plan_.stores_sketches) Append(std::make_shared<Section>(steps.Take()));
    steps.Deliver(facts_.inline_results);
    Append(std::make_shared<Section>(steps.Take()));
    return absl::OkStatus();
  }

 private:
  // Not beside a stream, whose caller sets the pace, nor if kernels can read the inputs in place.
  bool MayCutShared() const {
    double bytes = 0;
    for (size_t k = 0; k < facts_.inputs.size(); ++k) {
      if (!IsInSharedMemory(request_.inputs[k])) continue;
      bytes += BytesRead(facts_.inputs[k], plan_.problem);
    }
    return facts_.working_bytes && !FitsInPlace(bytes, compiler_) &&
           !AnyOperand(request_, IsStreamed);
  }

  // As blocks do. With no elements there are no tiles, and the results come from an empty state.
  bool TilesNeedState() const {
    if (!plan_.tiles) return false;
    const Shape origin(plan_.problem.shape.size());
    return plan_.keys || request_.spec.order != Order::kRowMajor ||
           BlockOf(plan_.problem, origin, plan_.tiles->tiling.tile).length != plan_.problem.length;
  }

  absl::Status AddState(const StateType& state) {
    // Until a stream's rows are known, a state may have any number.
    const Shape& shape = state.kind->shape;
    if (!plan_.shape_known && !shape.empty()) plan_.header.shape[0] = shape[0];
    WF_RETURN_IF_ERROR(CheckKind(*state.kind, plan_.header));
    for (const fold::Part& part : plan_.fused->parts()) {
      const auto upgrade = part.upgrades.find(state.contents.revision);
      if (upgrade != part.upgrades.end() && upgrade->second.outputs().empty()) {
        return Invalid("the partial state is from an earlier release, which gave one of these ",
                       "expressions another value; make it again");
      }
    }
    WF_ASSIGN_OR_RETURN(const StateBody body,
                        StateBody::Of(shape, state.contents, plan_.fused->parts()));
    const int64_t least = body.bytes + EmptySketchBytes(plan_.fused->parts());
    if (plan_.fused->has_sketches() ? state.body_bytes < least : state.body_bytes != least) {
      return CutShort(state.bytes, state.bytes - state.body_bytes + least);
    }
    plan_.header.count += state.contents.count;
    if (plan_.header.count <= kMaxElements) return absl::OkStatus();
    return Invalid("the states have over 2^58 elements in all");
  }

  // Only a state that goes back to the caller leaves groups out, since the size of any other must
  // be known beforehand. A state that is merged without a list of its groups may have seen them
  // all.
  std::optional<HeldGroups> MostGroups() const {
    if (!request_.partial || !IsReturned(request_, 0) || facts_.keep_results) return std::nullopt;
    std::optional<HeldGroups> most;
    if (!facts_.inputs.empty()) {
      if (!plan_.keys) return std::nullopt;
      most = {static_cast<int64_t>(plan_.keys->axis), plan_.problem.length};
      if (facts_.provisional) return HeldGroups{most->axis, plan_.keys->count};
    }
    for (const StateType& state : facts_.states) {
      const std::optional<HeldGroups>& held = state.contents.held;
      if (!held || (most && most->axis != held->axis)) return std::nullopt;
      most = {held->axis, held->count + (most ? most->count : 0)};
    }
    return most;
  }

  // What the request's own segments must match, if it is a shard and other shards are merged.
  std::optional<int64_t> SegmentsDigest() const {
    const std::optional<Provenance>& merged = plan_.header.provenance;
    if (!request_.shard || !request_.segments || !merged ||
        merged->segments == Provenance::kUnread) {
      return std::nullopt;
    }
    return merged->segments;
  }

  // There may be thousands of states, so those that take the same steps share a section.
  void PlanMerges(StepPlanner& steps) {
    Append(std::make_shared<Section>(steps.Take()));
    std::map<int64_t, int64_t> most_held;  // By their axis.
    for (const StateType& state : facts_.states) {
      if (const std::optional<HeldGroups>& held = state.contents.held) {
        most_held[held->axis] = std::max(most_held[held->axis], held->count);
      }
    }
    using Manner = std::tuple<Location, bool, int, std::optional<HeldGroups>>;
    std::map<Manner, std::shared_ptr<const Section>> alike;
    for (size_t k = 0; k < facts_.states.size(); ++k) {
      StateType state = facts_.states[k];
      std::optional<HeldGroups>& held = state.contents.held;
      if (held) held->count = most_held[held->axis];
      const bool first = facts_.inputs.empty() && k == 0;
      std::shared_ptr<const Section>& section =
          alike[{state.location, first, state.contents.revision, held}];
      if (section == nullptr) {
        steps.Merge(state, first);
        section = std::make_shared<Section>(steps.Take());
      }
      Append(section);
    }
  }

  void Append(std::shared_ptr<const Section> section) {
    plan_.least_seconds += section->cost.least_seconds;
    plan_.sections.push_back(std::move(section));
  }

  // Decides whether kernels use host memory in place, and marks the results that then need no copy.
  bool PlaceOnHost() {
    const auto in_reply = [&](size_t k) {
      return facts_.inline_results && !facts_.keep_results && IsReturned(request_, k);
    };
    // A kernel that is given part of a result in pinned memory would deliver all of it.
    double bytes = plan_.tiles && !plan_.keeps_state ? HUGE_VAL : 0;
    for (const OperandType& input : facts_.inputs) {
      if (input.location == Location::kHost) bytes += BytesRead(input, plan_.problem);
    }
    for (const StateType& state : facts_.states) {
      if (state.location != Location::kHost) continue;
      // The group that stands for those that are left out is read once for each of them.
      bytes += state.contents.held ? HUGE_VAL : static_cast<double>(state.bytes);
    }
    // A state is written by copies, which can reach the host at any size.
    for (size_t k = 0; k < plan_.results.size() && !request_.partial; ++k) {
      if (in_reply(k)) bytes += static_cast<double>(BytesOf(plan_.results[k].type));
    }
    const bool in_place = FitsInPlace(bytes, compiler_);
    for (size_t k = 0; k < plan_.results.size(); ++k) {
      plan_.results[k].in_reply = in_reply(k) && (in_place || request_.partial);
    }
    return in_place;
  }

  // True if the call only updates a state and discards its results. The state is then not finished,
  // and the check for empty input is skipped.
  bool OnlyUpdatesState() const {
    const auto discards = [](const Destination& d) { return d.kind == Destination::kDiscard; };
    return HasStates(request_) && !facts_.keep_results && !request_.destinations.empty() &&
           std::ranges::all_of(request_.destinations, discards);
  }

  bool AxisKnown() const { return !rows_unknown_ || plan_.keys->axis > 0; }

  // Where segments must end by. A shard's offsets count along the whole axis.
  int64_t KeyExtent() const {
    if (!request_.shard) return AxisKnown() ? plan_.problem.length : kMaxElements;
    const Shape& whole = request_.shard->whole_shape;
    return whole.empty() ? kMaxElements : whole[plan_.keys->axis];
  }

  RequestPlan& plan_;
  const ReduceRequest& request_;
  const RequestFacts& facts_;
  const Compiler& compiler_;
  const EngineOptions& limits_;
  const bool rows_unknown_;
};

}  // namespace

absl::StatusOr<RequestPlan> PlanRequest(const ReduceRequest& request, const RequestFacts& facts,
                                        const Compiler& compiler, fold::FusionCache& folds,
                                        const EngineOptions& limits) {
  if (request.take) return PlanTake(request, facts, compiler, folds);
  if (request.then) return PlanNested(request, facts, compiler, folds, limits);
  RequestPlan plan;
  Planner planner(plan, request, facts, compiler, limits);
  WF_RETURN_IF_ERROR(planner.Measure());
  WF_RETURN_IF_ERROR(planner.Fuse(folds));
  WF_RETURN_IF_ERROR(planner.CheckStates());
  WF_RETURN_IF_ERROR(planner.ChooseMode());
  WF_RETURN_IF_ERROR(planner.DescribeResults());
  if (plan.stream) WF_RETURN_IF_ERROR(planner.PlanStream());
  if (plan.tiles) WF_RETURN_IF_ERROR(planner.PlanOpeningOfTiles());
  WF_RETURN_IF_ERROR(planner.PlanSections());
  return plan;
}

absl::StatusOr<Section> PlanBlock(const RequestPlan& plan, const ReduceRequest& request,
                                  std::span<const int64_t> origin, const Shape& shape,
                                  const Compiler& compiler, const EngineOptions& limits) {
  const StreamPlan& stream = *plan.stream;
  if (stream.cut.open_ended) {
    Shape so_far = plan.problem.shape;
    so_far[0] = origin[0] + shape[0];
    WF_RETURN_IF_ERROR(CheckElements(so_far, limits));
    so_far = plan.header.shape;
    if (!plan.shape_known) so_far[0] = origin[0] + shape[0];
    WF_RETURN_IF_ERROR(CheckResultShapes(so_far, request.spec.reductions));
  }
  const Problem block = BlockOf(plan.problem, origin, shape);
  WF_RETURN_IF_ERROR(CheckLimits(block, request.spec.tuning, limits));
  if (plan.keys && !stream.cut.ids) {
    const size_t axis = plan.keys->axis;
    WF_RETURN_IF_ERROR(CheckIdCount(*plan.keys, origin[axis] + shape[axis], false));
  }

  if (block.outputs == 0) return Section();

  std::vector<PlannedInput> inputs = stream.inputs;
  double bytes_read = 0;
  for (const PlannedInput& input : inputs) {
    bytes_read += static_cast<double>(block.outputs * std::max<int64_t>(block.length, 1)) *
                  SizeOf(input.dtype);
  }
  StepPlanner steps(plan, request, compiler, FitsInPlace(bytes_read, compiler));
  if (stream.cut.ids) {
    GroupKeys ids = *plan.keys;
    ids.first = MergedAxes(plan.problem, request.spec.keepdims).PositionOf(origin);
    // The block is given either its own ids, or those of its whole row.
    const int64_t skipped = stream.cut.ids->position_bytes > 0 ? 0 : ids.first % ids.row_size();
    ids.type.layout = {{block.length}, {}, skipped};
    WF_RETURN_IF_ERROR(steps.CheckKeys(ids, Location::kHost, block.length));
  }
  for (size_t k = 0; k < inputs.size(); ++k) {
    PlannedInput& input = inputs[k];
    const std::optional<BlockCut::Split>& split = stream.cut.inputs[k];
    if (split && stream.cut.shared) {
      input = steps.PrefetchedBlock(k, origin);
    } else if (split) {
      const Layout layout = split->LayoutOfBlock(input.layout.shape, origin, shape);
      input = steps.Bring({{input.dtype, layout}, Location::kHost}, {BufferId::kBlock, k});
    } else {
      input.layout = BlockOf(input.layout, origin, shape);
    }
  }
  steps.Reduce(inputs, block, origin);
  if (stream.cut.shared) {
    std::vector<int64_t> next(origin.begin(), origin.end());
    stream.cut.Advance(next);
    if (next[0] < stream.cut.shape[0]) steps.PrefetchBlock(next);
  }
  return steps.Take();
}

absl::StatusOr<RequestPlan> PlanStreamEnd(RequestPlan plan, const ReduceRequest& request,
                                          const RequestFacts& facts, const Compiler& compiler,
                                          const EngineOptions& limits) {
  const int64_t first_index = plan.problem.first_index;
  plan.least_seconds = 0;
  Planner planner(plan, request, facts, compiler, limits);
  WF_RETURN_IF_ERROR(planner.Measure());
  WF_RETURN_IF_ERROR(planner.CheckStates());
  // The blocks were numbered on from the count that the running state had when the stream began.
  if (plan.stream && plan.problem.first_index != first_index) {
    return Failure(
        Reason::kStateChanged, "running state ", Quoted(request.running->name),
        " changed during the stream, so its indices would be wrong; try again, or give a shard");
  }
  WF_RETURN_IF_ERROR(planner.DescribeResults());
  WF_RETURN_IF_ERROR(planner.PlanSections());
  return plan;
}

void FitSketches(RequestPlan& plan, const ReduceRequest& request, int64_t list_bytes,
                 bool inline_results, const Compiler& compiler) {
  if (request.partial && !plan.results.empty()) plan.results[0].type.layout.shape[0] += list_bytes;
  if (plan.running_state_bytes && !request.running->reset) *plan.running_state_bytes += list_bytes;
  StepPlanner steps(plan, request, compiler, /*in_place=*/false);
  steps.Deliver(inline_results);
  plan.sections.back() = std::make_shared<Section>(steps.Take());
}

std::vector<std::pair<const Section*, int64_t>> SectionsOf(const RequestPlan& plan,
                                                           bool with_first) {
  std::vector<std::pair<const Section*, int64_t>> all;
  if (plan.tiles) {
    const Nesting& nesting = *plan.tiles->nesting;
    const int64_t count = plan.tiles->tiling.Count();
    all = {{&plan.tiles->opening, 1}};
    for (const auto& section : nesting.first_plan.sections) {
      if (with_first) all.emplace_back(section.get(), count);
    }
    all.insert(all.end(), {{&nesting.first_tile, 1}, {&nesting.later_tile, count - 1}});
  }
  if (const std::optional<StreamPlan>& stream = plan.stream) {
    all = {{&stream->opening, 1}, {&stream->key_check, 1}};
    if (stream->first_block) all.emplace_back(&*stream->first_block, stream->blocks);
    if (stream->later_block) {
      all.back().second = 1;
      all.emplace_back(&*stream->later_block, stream->blocks - 1);
    }
  }
  for (const auto& section : plan.sections) {
    if (all.empty() || all.back().first != section.get()) all.emplace_back(section.get(), 0);
    ++all.back().second;
  }
  return all;
}

bool IsBrief(const RequestPlan& plan) {
  return !plan.in_blocks() && !plan.keys && plan.sections.size() == 1 &&
         plan.sections.front()->cost.immediate;
}

int64_t WorkingBytes(const RequestPlan& plan) {
  std::map<BufferId, int64_t> buffers;
  int64_t scratch = 0;
  for (const auto& [section, repeats] : SectionsOf(plan, /*with_first=*/false)) {
    scratch = std::max(scratch, section->cost.scratch_bytes);
    for (const auto& [id, bytes] : section->buffers) buffers[id] = std::max(buffers[id], bytes);
  }

  int64_t total = scratch + (plan.tiles ? WorkingBytes(plan.tiles->nesting->first_plan) : 0);
  for (const auto& [id, bytes] : buffers) total += bytes;
  for (const auto& [type, in_reply] : plan.results) total += in_reply ? 0 : BytesOf(type);
  return total;
}

int64_t PlanBytes(const RequestPlan& plan) {
  // A key spells out its fold, and a constant is held by the fused reductions too.
  size_t bytes = 4 * plan.fused->whole().key().size() + plan.fused->signature().size();
  for (const auto& [section, repeats] : SectionsOf(plan)) {
    for (const Step& step : section->steps) {
      const auto* copy = std::get_if<Step::Copy>(&step.work);
      bytes += 2 * sizeof(Step) + (copy != nullptr ? 2 * copy->constant.size() : 0);
      if (std::holds_alternative<Step::Pack>(step.work)) bytes += plan.header.signature.size();
      for (const PlannedTask& task : step.tasks)
        bytes += sizeof(task) + 4 * task.outline.key.size();
    }
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace warpfold
