#include "server/engine/execution/reducer.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "common/reason.h"
#include "common/status.h"
#include "common/text.h"
#include "server/engine/execution/tile_runner.h"
#include "server/engine/planning/nesting.h"
#include "server/engine/planning/validation.h"
#include "server/engine/streaming/receiver.h"

namespace warpfold {
namespace {

absl::Status TrackGroups(const RequestPlan& plan, SectionRunner& runner) {
  if (!plan.most_groups) return absl::OkStatus();
  return runner.TrackGroups(plan.most_groups->axis, plan.header.shape[plan.most_groups->axis]);
}

int64_t ReducedBytes(const PlannedRequest& planned) {
  if (planned.plan.problem.outputs == 0 || planned.plan.problem.length == 0) return 0;
  int64_t bytes = 0;
  for (const DeviceTensor& input : planned.operands.inputs) bytes += BytesOf(input);
  return bytes;
}

absl::Status WithAdviceOnGathering(const PlannedRequest& planned, const absl::Status& failure) {
  const RequestPlan& plan = planned.plan;
  if (ReasonOf(failure) != Reason::kMemoryLimit || plan.fused == nullptr || plan.in_blocks() ||
      !plan.fused->needs_whole_slices() || !AnyOperand(planned.request, IsStreamed)) {
    return failure;
  }
  return Within("without relative_error, a median or a quantile needs the whole stream in memory",
                failure);
}

}  // namespace

absl::StatusOr<Store::Needs> Reducer::Check(const ReduceRequest& request, bool may_stream) const {
  WF_RETURN_IF_ERROR(CheckRequest(request));
  if (!may_stream && AnyOperand(request, IsStreamed)) {
    return Invalid("a tensor can be streamed only in ReduceStream");
  }
  if (request.running) WF_RETURN_IF_ERROR(CheckLastUse(*request.running));
  return NeedsOf(request, /*with_operands=*/true);
}

// A server that started since then may have taken the other's place. One that was running has not.
absl::Status Reducer::CheckLastUse(const RunningState& running) const {
  const StoreContext& here = store_.context();
  if (!running.last_use) return absl::OkStatus();
  const auto [server, seconds_ago] = *running.last_use;
  if (!(seconds_ago >= 0)) {
    return Invalid("running: last_use: seconds_ago is ", seconds_ago, "; it must be 0 or more");
  }
  const std::chrono::duration<double> uptime = arrival_ - here.started;
  if (server == 0 || server == here.server || uptime.count() <= seconds_ago)
    return absl::OkStatus();
  return Failure(Reason::kWrongServer, "the last call for running state ", Quoted(running.name),
                 " went to another server while this one was running; a state lives on one server, "
                 "so connect to that one and not through a balancer");
}

absl::StatusOr<PlannedRequest> Reducer::Plan(const ReduceRequest& request, Store::Claim claim,
                                             Dispatcher& dispatcher, const EarlierSteps* steps,
                                             bool keep_results, PlanAhead* ahead) const {
  std::shared_ptr<Execution> report = dispatcher.BeginReport();
  WF_ASSIGN_OR_RETURN(Operands operands,
                      Operands::Resolve(request, std::move(claim), regions_, steps, devices_));
  RequestFacts facts = {.keep_results = keep_results};
  WF_RETURN_IF_ERROR(operands.ReadFacts(request, dispatcher, /*data_pending=*/false, facts));
  const bool foreseen = ahead && ahead->device == operands.device.get() && ahead->facts == facts &&
                        !CountsGroups(request);
  WF_ASSIGN_OR_RETURN(RequestPlan plan, foreseen ? std::move(ahead->plan)
                                                 : PlanFor(request, operands, dispatcher, facts));
  return PlannedRequest{request, std::move(operands), std::move(plan), std::move(report)};
}

absl::StatusOr<RequestPlan> Reducer::PlanFor(const ReduceRequest& request, Operands& operands,
                                             Dispatcher& dispatcher, RequestFacts& facts) const {
  ManagedDevice& device = *operands.device;
  if (CountsGroups(request)) {
    // A plan with one group refuses a wrong or endless request before any id is read.
    WF_ASSIGN_OR_RETURN(const RequestPlan least,
                        PlanRequest(request, facts, device.compiler(), folds_, options_));
    WF_RETURN_IF_ERROR(dispatcher.Admit(least.least_seconds));
    WF_ASSIGN_OR_RETURN(operands.counted_groups,
                        SectionRunner(device, dispatcher).CountGroups(*operands.keys));
    facts.counted_groups = operands.counted_groups;
  }
  return PlanRequest(request, facts, device.compiler(), folds_, options_);
}

std::optional<PlanAhead> Reducer::PlanIfLarge(const ReduceRequest& request,
                                              bool keep_results) const {
  constexpr int64_t kFewElements = 1 << 20;  // Even a full batch of these is little work.
  PlanAhead ahead = {.facts = {.keep_results = keep_results}};
  Shape shape;
  for (const Operand& input : request.inputs) {
    ahead.facts.inputs.push_back(PredictType(input, store_, devices_, ahead.device));
    shape = Broadcast(shape, ahead.facts.inputs.back().layout.shape).value_or(Shape());
  }
  if (ElementCount(shape).value_or(0) <= kFewElements || !Check(request).ok()) return std::nullopt;
  if (const std::optional<Operand>& keys = KeysOf(request)) {
    // If their type cannot be predicted, the work without them is still a lower bound.
    OperandType type = PredictType(*keys, store_, devices_, ahead.device);
    if (IsInteger(type.dtype)) ahead.facts.keys = std::move(type);
  }
  for (const Destination& destination : request.destinations) {
    const absl::StatusOr<TensorInfo> target = store_.Stat(destination.target.name);
    const bool into_it =
        target.ok() && destination.resident() && destination.kind != Destination::kStore;
    ahead.facts.target_dtypes.push_back(into_it ? std::optional(target->dtype) : std::nullopt);
  }
  if (ahead.device == nullptr) ahead.device = &devices_.front();
  ahead.facts.working_bytes = ahead.device->working_limit();
  absl::StatusOr<RequestPlan> plan =
      PlanRequest(request, ahead.facts, ahead.device->compiler(), folds_, options_);
  if (!plan.ok()) return std::nullopt;
  ahead.plan = *std::move(plan);
  return ahead;
}

bool Reducer::FindKernels(PlannedRequest& planned) {
  for (const Step& step : planned.plan.sections.front()->steps) {
    for (const PlannedTask& task : step.tasks) {
      planned.kernels.push_back(planned.operands.device->FindKernel(task));
    }
  }
  return std::ranges::all_of(planned.kernels, [](const auto& kernel) { return kernel != nullptr; });
}

absl::StatusOr<Results> Reducer::Execute(PlannedRequest& planned, Dispatcher& dispatcher,
                                         const ReplyRoom* room) const {
  WF_RETURN_IF_ERROR(dispatcher.Admit(planned.plan.least_seconds));
  std::optional<Results> results;
  SectionRunner runner(*planned.operands.device, dispatcher);
  if (!planned.plan.stores_sketches) WF_RETURN_IF_ERROR(Reserve(planned, runner, room, results));
  planned.operands.BindTo(runner);
  WF_RETURN_IF_ERROR(TrackGroups(planned.plan, runner));
  absl::Status status;
  if (planned.plan.stream) status = RunSharedBlocks(planned, runner, dispatcher);
  if (planned.plan.tiles)
    status = RunTiles(planned.plan, planned.operands, runner, dispatcher, folds_, options_);
  if (status.ok()) status = RunSections(planned, runner, room, results);
  if (!status.ok()) {
    WF_RETURN_IF_ERROR(dispatcher.Wait());
    return status;
  }
  return *std::move(results);
}

absl::Status Reducer::Reserve(const PlannedRequest& planned, SectionRunner& runner,
                              const ReplyRoom* room, std::optional<Results>& results) const {
  WF_ASSIGN_OR_RETURN(
      results, Results::Reserve(planned.request, planned.plan, planned.operands, devices_, room));
  results->BindTo(runner);
  return absl::OkStatus();
}

// Once its steps are enqueued, host memory has been read or has its pages pinned. So shared memory
// can be checked here.
absl::Status Reducer::RunSections(PlannedRequest& planned, SectionRunner& runner,
                                  const ReplyRoom* room, std::optional<Results>& results) const {
  RequestPlan& plan = planned.plan;
  auto state = planned.operands.merged.begin();
  for (const auto& section : plan.sections) {
    if (plan.stores_sketches && &section == &plan.sections.back()) {
      WF_ASSIGN_OR_RETURN(const int64_t bytes, runner.sketches().ListBytes(plan.fused->parts()));
      FitSketches(plan, plan.tiles ? plan.tiles->nesting->second : planned.request, bytes,
                  /*inline_results=*/room != nullptr, planned.operands.device->compiler());
      WF_RETURN_IF_ERROR(Reserve(planned, runner, room, results));
    }
    if (section->merges_state) runner.BindMerged(*state++);
    WF_RETURN_IF_ERROR(runner.Run(*section, planned.kernels));
  }
  if (plan.most_groups) results->ShortenState(runner.packed_bytes());
  return planned.operands.resolver.CheckRegions();
}

absl::Status Reducer::RunSharedBlocks(const PlannedRequest& planned, SectionRunner& runner,
                                      Dispatcher& dispatcher) const {
  const BlockCut& cut = planned.plan.stream->cut;
  // A state that grew block by block would for a moment be held twice.
  for (const auto& section : planned.plan.sections) {
    WF_RETURN_IF_ERROR(runner.AllocateBuffers(*section));
  }
  WF_RETURN_IF_ERROR(runner.Run(planned.plan.stream->opening));
  for (std::vector<int64_t> origin(cut.shape.size()); origin[0] < cut.shape[0];
       cut.Advance(origin)) {
    if (dispatcher.stop().stop_requested())
      return absl::CancelledError("the call ended in its blocks");
    const Shape shape = cut.ShapeAt(origin);
    if (cut.ids) {
      const int64_t size = cut.ids->position_bytes;
      runner.Bind({BufferId::kBlock, kMaxInputs},
                  planned.operands.keys->elements().Slice(origin[0] * size, shape[0] * size));
    }
    WF_RETURN_IF_ERROR(RunBlock(planned, origin, shape, runner, dispatcher));
  }
  return absl::OkStatus();
}

absl::Status Reducer::RunBlock(const PlannedRequest& planned, std::span<const int64_t> origin,
                               const Shape& shape, SectionRunner& runner,
                               Dispatcher& dispatcher) const {
  const StreamPlan& stream = *planned.plan.stream;
  const int64_t number = stream.cut.NumberOf(origin);
  if (number == 0) WF_RETURN_IF_ERROR(runner.Run(stream.key_check));
  const auto run = [&](const Section& section) -> absl::Status {
    // This frees the scratch of the block before, and ends its upload of this one.
    WF_RETURN_IF_ERROR(dispatcher.Wait());
    return runner.Run(section);
  };
  if (number < 2 && stream.first_block) {
    return run(number == 0 ? *stream.first_block : *stream.later_block);
  }
  WF_ASSIGN_OR_RETURN(const Section section,
                      PlanBlock(planned.plan, planned.request, origin, shape,
                                planned.operands.device->compiler(), options_));
  return run(section);
}

absl::Status Reducer::Publish(PlannedRequest& planned, Results& results,
                              Dispatcher& dispatcher) const {
  WF_RETURN_IF_ERROR(dispatcher.Wait());
  WF_RETURN_IF_ERROR(RefuseBadWeights(planned.request.last_spec().reductions,
                                      planned.plan.weight_checks, results.weight_faults));
  const int64_t reduced_bytes = ReducedBytes(planned);
  Operands& operands = planned.operands;
  // Release the operands, or writing to one that is pinned would needlessly copy it.
  operands.inputs.clear();
  operands.states.clear();
  operands.keys.reset();
  operands.merged.clear();
  WF_RETURN_IF_ERROR(results.Publish(planned.request, operands.claim, dispatcher));

  std::vector<std::string>& warnings = results.reply.warnings = planned.plan.fused->warnings();
  warnings.insert(warnings.end(), planned.plan.warnings.begin(), planned.plan.warnings.end());
  Execution& execution = results.reply.execution = *planned.report;
  execution.device = operands.device->name();
  execution.kernel_cached = !execution.kernel.empty() && execution.seconds.compile == 0;
  metrics_.RecordReduction(execution.seconds, reduced_bytes);
  return absl::OkStatus();
}

absl::StatusOr<Results> Reducer::ReduceStream(const ReduceRequest& request, ChunkSource& source,
                                              Dispatcher& dispatcher) const {
  WF_ASSIGN_OR_RETURN(Store::Needs needs, Check(request, /*may_stream=*/true));
  WF_ASSIGN_OR_RETURN(Store::Claim claim, store_.Acquire(std::move(needs), dispatcher.stop()));
  WF_ASSIGN_OR_RETURN(Operands operands,
                      Operands::Resolve(request, std::move(claim), regions_, nullptr, devices_));
  PlannedRequest planned = {request, std::move(operands), {}, dispatcher.BeginReport()};
  absl::StatusOr<Results> executed = ExecuteStream(planned, source, dispatcher);
  if (!executed.ok()) return WithAdviceOnGathering(planned, executed.status());
  Results results = *std::move(executed);
  WF_RETURN_IF_ERROR(Publish(planned, results, dispatcher));
  return results;
}

absl::StatusOr<Results> Reducer::ExecuteStream(PlannedRequest& planned, ChunkSource& source,
                                               Dispatcher& dispatcher) const {
  auto& [request, operands, plan, report, kernels] = planned;
  const Compiler& compiler = operands.device->compiler();
  SectionRunner runner(*operands.device, dispatcher);
  bool data_pending = AnyOperand(request, IsStreamed);
  // The claim is given up while chunks arrive, so pins must keep the operands as they are.
  ForEachOperand(request, [&](const Operand&, int number) {
    Memory& memory = planned.operands.at(number).memory;
    if (data_pending) memory = Pin(std::move(memory));
  });
  // Without inputs only the states' headers say what to plan. Tiles and indices read their inputs
  // in any order, so those are gathered too, once a trial plan has refused what it can.
  const bool any_order = request.then || request.take;
  if (data_pending && any_order && !AnyOperand(request, IsOpenEnded)) {
    RequestFacts facts = {.inline_results = false, .provisional = HasStates(request)};
    WF_RETURN_IF_ERROR(operands.ReadFacts(request, dispatcher, data_pending, facts));
    WF_ASSIGN_OR_RETURN(const RequestPlan trial, PlanFor(request, operands, dispatcher, facts));
    WF_RETURN_IF_ERROR(dispatcher.Admit(trial.least_seconds));
  }
  if (data_pending && (request.inputs.empty() || any_order)) {
    WF_RETURN_IF_ERROR(Receive(planned, runner, source, dispatcher));
    data_pending = false;
  }

  RequestFacts facts = {.inline_results = false};
  facts.provisional = data_pending && (request.running || AnyOperand(request, IsOpenEnded) ||
                                       std::ranges::any_of(request.states, IsStreamed));
  WF_RETURN_IF_ERROR(operands.ReadFacts(request, dispatcher, data_pending, facts));
  WF_ASSIGN_OR_RETURN(plan, PlanFor(request, operands, dispatcher, facts));
  if (data_pending && !plan.stream && AnyOperand(request, IsOpenEnded)) {
    // The rows are needed all at once, so the plan that runs is made when they have arrived.
    WF_RETURN_IF_ERROR(Receive(planned, runner, source, dispatcher));
    data_pending = false;
    facts = {.inline_results = false};
    WF_RETURN_IF_ERROR(operands.ReadFacts(request, dispatcher, data_pending, facts));
    WF_ASSIGN_OR_RETURN(plan, PlanFor(request, operands, dispatcher, facts));
  }
  if (!data_pending) return Execute(planned, dispatcher, nullptr);

  // Whatever can be refused is refused before the caller sends any data.
  WF_RETURN_IF_ERROR(dispatcher.Admit(plan.least_seconds));
  std::optional<Results> results;
  if (plan.shape_known) WF_RETURN_IF_ERROR(Reserve(planned, runner, nullptr, results));
  for (const auto& section : plan.sections) WF_RETURN_IF_ERROR(runner.AllocateBuffers(*section));
  WF_RETURN_IF_ERROR(TrackGroups(plan, runner));
  if (facts.provisional) operands.merged.clear();
  WF_RETURN_IF_ERROR(Receive(planned, runner, source, dispatcher));

  if (facts.provisional) {
    facts = {.inline_results = false};
    WF_RETURN_IF_ERROR(operands.ReadFacts(request, dispatcher, /*data_pending=*/false, facts));
    WF_ASSIGN_OR_RETURN(plan, PlanStreamEnd(std::move(plan), request, facts, compiler, options_));
  }
  if (!results) WF_RETURN_IF_ERROR(Reserve(planned, runner, nullptr, results));
  if (absl::Status status = RunSections(planned, runner, nullptr, results); !status.ok()) {
    WF_RETURN_IF_ERROR(dispatcher.Wait());
    return status;
  }
  return *std::move(results);
}

absl::Status Reducer::Receive(PlannedRequest& planned, SectionRunner& runner, ChunkSource& source,
                              Dispatcher& dispatcher) const {
  const ReduceRequest& request = planned.request;
  const std::optional<StreamPlan>& stream = planned.plan.stream;
  Operands& operands = planned.operands;
  ManagedDevice& device = *operands.device;

  std::optional<StreamSplitter> splitter;
  if (stream) {
    WF_ASSIGN_OR_RETURN(splitter, StreamSplitter::Create(stream->cut, device.host().buffers()));
  }
  Receiver receiver(dispatcher);
  WF_RETURN_IF_ERROR(TryEachOperand(request, [&](const Operand& operand, int number) {
    if (!IsStreamed(operand) || (splitter && splitter->Splits(number))) return absl::OkStatus();
    DeviceTensor& tensor = operands.at(number);
    WF_ASSIGN_OR_RETURN(tensor.memory, device.Allocate(Pool::kWorking, BytesOf(tensor)));
    if (IsOpenEnded(operand)) {
      receiver.GatherRows(number, OperandName(request, number), tensor);
    } else {
      receiver.Gather(number, OperandName(request, number), tensor.memory);
    }
    return absl::OkStatus();
  }));
  operands.BindTo(runner);
  if (stream) {
    WF_RETURN_IF_ERROR(runner.Run(stream->opening));
    WF_RETURN_IF_ERROR(dispatcher.Wait());
  }

  const auto reduce = [&](const Block& block) {
    for (size_t k = 0; k < block.bytes.size(); ++k) {
      runner.Bind({BufferId::kBlock, k},
                  Memory::OnHost(block.bytes[k].data(), std::ssize(block.bytes[k])));
    }
    return RunBlock(planned, block.origin, block.shape, runner, dispatcher);
  };
  // The caller decides how long a stream takes, so other calls must not wait for its claim.
  // Afterwards it claims only the names that it writes.
  operands.claim = Store::Claim(store_);
  WF_RETURN_IF_ERROR(receiver.Receive(source, splitter ? &*splitter : nullptr, reduce));
  ForEachOperand(request, [&](const Operand& operand, int number) {
    if (splitter && IsOpenEnded(operand)) operands.at(number).layout.shape[0] = splitter->rows();
  });
  WF_ASSIGN_OR_RETURN(Store::Needs needs, NeedsOf(request, /*with_operands=*/false));
  WF_ASSIGN_OR_RETURN(operands.claim, store_.Acquire(std::move(needs), dispatcher.stop()));
  return CheckRunningState(request, operands.claim);
}

}  // namespace warpfold
