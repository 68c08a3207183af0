#include "server/engine/planning/step_planner.h"

#include <algorithm>
#include <array>
#include <string>

#include "common/status.h"
#include "server/device/grouping/run_maker.h"
#include "server/engine/planning/merged_axes.h"
#include "server/engine/planning/validation.h"
#include "server/engine/resources/device_tensor.h"
#include "server/engine/sketch/sketch.h"
#include "server/fold/selection_fold.h"

namespace warpfold {
namespace {

using enum BufferId::Role;

bool AllZero(std::span<const int64_t> origin) {
  return std::ranges::all_of(origin, [](int64_t start) { return start == 0; });
}

Task TaskFor(const fold::Fold& fold, std::span<const TensorType> inputs, Problem problem,
             Layout results) {
  problem.result = std::move(results);
  return MakeTask(fold, inputs, problem);
}

}  // namespace

PlannedInput StepPlanner::Bring(const OperandType& operand, BufferId buffer, bool leave_on_host) {
  const Footprint span = *FootprintOf(operand.layout);
  const int size = SizeOf(operand.dtype);
  if (operand.location == Location::kDevice) return {operand, {buffer, 0, span.end * size}};

  PlannedInput input = {operand, {buffer, span.begin * size, (span.end - span.begin) * size}};
  if (span.end > 0) input.layout.offset -= span.begin;
  if (operand.location == Location::kHost && leave_on_host) return input;
  const BufferRange copy = Allocate({kInputCopy, buffer.index}, input.range.bytes);
  Copy("upload", std::exchange(input.range, copy), copy);
  return input;
}

// Where the block lies in shared memory.
PlannedInput StepPlanner::SharedBlock(size_t input, std::span<const int64_t> origin) {
  const PlannedInput& whole = plan_.stream->inputs[input];
  const Layout layout = BlockOf(whole.layout, origin, plan_.stream->cut.ShapeAt(origin));
  return Bring({{whole.dtype, layout}, Location::kHost}, {kInput, input}, /*leave_on_host=*/true);
}

PlannedInput StepPlanner::PrefetchedBlock(size_t input, std::span<const int64_t> origin) {
  PlannedInput block = SharedBlock(input, origin);
  const auto turn = static_cast<size_t>(plan_.stream->cut.NumberOf(origin) % 2);
  block.range = {{kInputCopy, input, turn}, 0, block.range.bytes};
  return block;
}

void StepPlanner::PrefetchBlock(std::span<const int64_t> origin) {
  for (size_t k = 0; k < plan_.stream->inputs.size(); ++k) {
    if (!plan_.stream->cut.inputs[k]) continue;
    const BufferRange from = SharedBlock(k, origin).range;
    if (AllZero(origin)) {  // No later block is larger.
      Allocate({kInputCopy, k, 0}, from.bytes);
      Allocate({kInputCopy, k, 1}, from.bytes);
    }
    Add({"upload", Step::Copy{.prefetch = true}, {from}, {PrefetchedBlock(k, origin).range}}, {});
  }
}

void StepPlanner::UploadEdges() {
  if (!plan_.fused->has_tables()) return;
  for (size_t k = 0; k < parts().size(); ++k) {
    const std::span bytes = std::as_bytes(std::span(parts()[k].edges));
    if (bytes.empty()) continue;
    Write("upload", {reinterpret_cast<const char*>(bytes.data()), bytes.size()},
          Allocate({kEdges, k}, std::ssize(bytes)));
  }
}

// The device is given keys on the host as they are, since it may want to read them there.
absl::Status StepPlanner::CheckKeys(GroupKeys keys, Location location, int64_t extent,
                                    std::optional<int64_t> digest) {
  const bool of_block = plan_.stream && plan_.stream->cut.ids;
  const PlannedInput input =
      Bring({keys.type, location}, {of_block ? kBlock : kKeys, kMaxInputs}, /*leave_on_host=*/true);
  keys.type = input;
  WF_ASSIGN_OR_RETURN(Grouper::Forecast forecast, compiler_.grouper().Predict(keys));
  Add({"check", Step::CheckKeys{std::move(keys), extent, digest}, {input.range}},
      std::move(forecast));
  return absl::OkStatus();
}

void StepPlanner::Reduce(std::span<const PlannedInput> inputs, const Problem& block,
                         std::span<const int64_t> origin) {
  if (block.outputs == 0) return;
  const Problem& whole = plan_.problem;
  std::vector<TensorType> types(inputs.begin(), inputs.end());
  Ranges ranges(inputs.size());
  std::ranges::transform(inputs, ranges.begin(), &PlannedInput::range);

  // Blocks come in row-major order. So a block's outputs are neighbours, and it is the first to
  // reach them if it starts every reduced axis.
  int64_t first_output = 0;
  bool first_visit = true;
  for (size_t axis = 0; axis < origin.size(); ++axis) {
    if (!whole.reduced[axis]) first_output = first_output * whole.shape[axis] + origin[axis];
    first_visit = first_visit && (!whole.reduced[axis] || origin[axis] == 0);
  }
  const Layout own_outputs = {block.result.shape, {}, first_output};
  if (!plan_.keeps_state && !plan_.keys) {
    Ranges results(plan_.results.size());
    for (size_t k = 0; k < results.size(); ++k) results[k] = Result(k);
    const fold::Fold& fold = plan_.fused->whole();
    Task task =
        plan_.in_blocks() ? TaskFor(fold, types, block, own_outputs) : MakeTask(fold, types, block);
    task.tuning = request_.spec.tuning;
    return Launch("reduce", std::move(task), std::move(ranges), std::move(results));
  }

  // The state grows with a stream's rows, if they are kept. Tables, and groups that come in blocks,
  // only add to a state, so their new rows are reset first.
  Shape shape = plan_.header.shape;
  const bool by_rows = plan_.in_blocks() && !shape.empty() && !whole.reduced[0];
  if (by_rows) shape[0] = origin[0] + block.shape[0];
  const int64_t so_far = *ElementCount(shape);
  std::vector<bool> by_fold(parts().size());
  for (size_t k = 0; plan_.keeps_state && k < parts().size(); ++k) {
    by_fold[k] = SelectsByFold(k, types);
    const bool adds = parts()[k].table || (plan_.keys && (plan_.in_blocks() || block.length == 0));
    if (!adds || by_fold[k] || !AllZero(origin.subspan(by_rows ? 1 : 0))) continue;
    Reset(k, by_rows ? so_far / shape[0] * origin[0] : 0, so_far);
  }
  if (plan_.keys)
    return ReduceGroups(std::move(types), std::move(ranges), block, {origin.begin(), origin.end()},
                        so_far);

  const std::optional<size_t> shared = SharePass(types, ranges, by_fold);
  for (size_t k = 0; k < parts().size(); ++k) {
    if (shared && (k == 0 || k == *shared)) continue;
    if (by_fold[k]) {
      SelectByFold(k, types, ranges);
      continue;
    }
    const fold::Part& part = parts()[k];
    const Ranges fields = Fields(k, so_far);
    const bool joins = !part.table && !first_visit;
    if (part.table && block.length == 0) continue;
    Task task =
        TaskFor(part.accumulate, types, block, joins ? Layout{own_outputs.shape} : own_outputs);
    task.table = part.table;
    if (!part.table) task.tuning = request_.spec.tuning;
    const Ranges into = joins ? Fields(k, block.outputs, kBlockState) : WithEdges(k, fields);
    Launch("accumulate", std::move(task), ranges, into);
    if (joins) Join(k, {{block.outputs}, {}, first_output}, fields, into);
  }
}

// The fold writes whole tables, so it must see all of their elements at once.
bool StepPlanner::SelectsByFold(size_t part, std::span<const TensorType> types) const {
  const fold::Part& own = parts()[part];
  const Problem& problem = plan_.problem;
  if (!own.as_fold || plan_.in_blocks() || plan_.keys || request_.shard || problem.length == 0 ||
      problem.length > fold::kSelectionFoldIndices) {
    return false;
  }
  Task selection = TaskFor(own.accumulate, types, problem, {problem.result.shape});
  selection.table = own.table;
  if (!parts().front().table) selection.companion = parts().front().accumulate;
  return compiler_.PrefersFold(selection);
}

// Each output of the fold is one entry of every table, in the array of keys or in that of tags.
void StepPlanner::SelectByFold(size_t part, std::span<const TensorType> types,
                               const Ranges& inputs) {
  const fold::Part& own = parts()[part];
  Layout tables = {plan_.problem.result.shape, DenseStrides(plan_.problem.result.shape)};
  for (int64_t& stride : tables.strides) stride *= own.width();
  Ranges entries;
  for (const BufferRange& field : Fields(part, outputs())) {
    for (int64_t k = 0; k < own.width(); ++k) {
      const int64_t skipped = k * SizeOf(DType::kU64);
      entries.push_back({field.buffer, skipped, field.bytes - skipped});
    }
  }
  Launch("accumulate", TaskFor(*own.as_fold, types, plan_.problem, std::move(tables)), inputs,
         std::move(entries));
}

// Makes the plain part the companion of the first table that can have one, and gives that table's
// part. An input that the caches hold gains nothing, nor does one that arrives in blocks.
std::optional<size_t> StepPlanner::SharePass(std::span<const TensorType> types,
                                             const Ranges& inputs,
                                             const std::vector<bool>& by_fold) {
  constexpr int64_t kCachedElements = 1 << 20;
  const fold::Part& plain = parts().front();
  if (parts().size() == 1 || plain.table || plan_.in_blocks() ||
      plan_.problem.outputs * plan_.problem.length <= kCachedElements) {
    return std::nullopt;
  }
  Problem problem = plan_.problem;
  problem.result = {problem.result.shape};
  for (size_t k = 1; k < parts().size(); ++k) {
    const fold::Part& part = parts()[k];
    if (!part.table->takes_companion() || by_fold[k]) continue;
    const bool indexed = part.accumulate.uses_index() || plain.accumulate.uses_index();
    Task task = {.fold = part.accumulate,
                 .plan = MakePlan(types, problem, indexed),
                 .table = part.table,
                 .companion = plain.accumulate};
    if (!compiler_.SharesPass(task)) continue;

    const int64_t blocks = compiler_.Describe(task).blocks_per_output;
    const Ranges state = Fields(0, outputs());
    const Ranges of_blocks = blocks > 1 ? Fields(0, blocks * outputs(), kBlockState) : state;
    Ranges into = WithEdges(k, Fields(k, outputs()));
    into.insert(into.end(), of_blocks.begin(), of_blocks.end());
    Launch("accumulate", std::move(task), inputs, std::move(into));
    if (blocks > 1) {
      const std::array states = {TensorType{plain.fields().front().dtype, {{blocks, outputs()}}}};
      Launch("join", MakeTask(plain.merge, states, *MakeProblem(states, {.axes = {{0}}})),
             of_blocks, state);
    }
    return k;
  }
  return std::nullopt;
}

// Rewrites the fold's block, its inputs and the block's origin to have one reduced axis.
void StepPlanner::MergeReducedAxes(GroupedFold& fold, Ranges& inputs,
                                   std::vector<int64_t>& origin) {
  constexpr size_t kMergedCopy = 2;  // Fields 0 and 1 of kInputCopy are for uploads.
  const MergedAxes merged(fold.block, request_.spec.keepdims);
  for (size_t k = 0; k < inputs.size(); ++k) {
    TensorType& input = fold.inputs[k];
    if (!merged.Apply(input.layout)) {
      const TensorType copy = {input.dtype, merged.LayoutOfCopy(input.layout)};
      const BufferRange range = Allocate({kInputCopy, k, kMergedCopy}, BytesOf(copy));
      Launch("merge axes", CopyTask(input, copy), {inputs[k]}, {range});
      input = copy;
      inputs[k] = range;
    }
    input.layout = *merged.Apply(input.layout);
  }
  fold.block = merged.problem();
  origin = MergedAxes(plan_.problem, request_.spec.keepdims).OriginOf(origin);
}

void StepPlanner::ReduceGroups(std::vector<TensorType> types, Ranges inputs, const Problem& block,
                               std::vector<int64_t> origin, int64_t outputs_so_far) {
  if (outputs_so_far == 0 || block.length == 0) return;
  const size_t axis = plan_.keys->axis;
  GroupedFold fold = {plan_.fused, *plan_.keys, std::move(types), block};
  if (plan_.keys->type.layout.shape.size() > 1) MergeReducedAxes(fold, inputs, origin);
  fold.start = origin[axis];
  if (request_.shard && request_.segments) fold.start += request_.shard->origin[axis];

  Ranges outputs;
  if (plan_.keeps_state) {
    fold.output = plan_.in_blocks() ? GroupedFold::kJoinStates : GroupedFold::kNewStates;
    fold.outputs = {fold.block.shape, DenseStrides(plan_.header.shape)};
    fold.outputs.shape[axis] = plan_.keys->count;
    for (size_t k = 0; k < origin.size(); ++k) {
      if (k != axis) fold.outputs.offset += origin[k] * fold.outputs.strides[k];
    }
    for (size_t k = 0; k < parts().size(); ++k) {
      std::ranges::copy(WithEdges(k, Fields(k, outputs_so_far)), std::back_inserter(outputs));
    }
  } else {
    fold.outputs = plan_.results.front().type.layout;
    for (size_t k = 0; k < plan_.results.size(); ++k) outputs.push_back(Result(k));
  }
  Grouper::Forecast forecast = compiler_.grouper().Predict(fold);
  Add({plan_.keeps_state ? "accumulate" : "reduce", std::move(fold), std::move(inputs),
       std::move(outputs)},
      std::move(forecast));
}

void StepPlanner::ResetState() {
  for (size_t k = 0; k < parts().size(); ++k) Reset(k, 0, outputs());
}

// Runs the part's fold on no elements, which gives its identity, for the outputs up to `end`.
void StepPlanner::Reset(size_t part, int64_t first, int64_t end) {
  const fold::Part& own = parts()[part];
  if (own.sketch) return;  // It starts empty, and is stored as empty if no element is counted.
  const fold::Fold& fold = own.table ? own.merge : own.accumulate;
  const Ranges fields = Fields(part, end);
  Problem problem = Elementwise({{(end - first) * own.width()}, {}, first * own.width()});
  problem.length = 0;
  const std::vector<TensorType> nothing(fold.inputs().back().operand + 1);
  Launch("reset", MakeTask(fold, nothing, problem),
         Ranges(fold.inputs().size(), {fields.front().buffer}), fields);
}

void StepPlanner::Join(size_t part, const Layout& ours, const Ranges& fields,
                       const Ranges& others) {
  Ranges both = fields;
  both.insert(both.end(), others.begin(), others.end());
  Launch("join", JoinTask(parts()[part], ours), std::move(both), fields);
}

void StepPlanner::Deliver(bool inline_results) {
  if (plan_.keeps_state && !plan_.results.empty()) Finish();
  if (plan_.running_state_bytes) PackRunningState();
  if (inline_results) DownloadResults();
}

void StepPlanner::Finish() {
  if (request_.partial) return PackResult();
  for (size_t k = 0; k < parts().size(); ++k) {
    const fold::Part& part = parts()[k];
    if (part.sketch) {
      FinishSketch(k);
      continue;
    }
    Ranges results;
    for (const size_t result : part.results) results.push_back(Result(result));
    const Layout& layout = plan_.results[part.results.front()].type.layout;
    Launch("finish", FinishTask(part, layout, plan_.header.count), Fields(k, outputs()),
           std::move(results));
  }
}

void StepPlanner::DownloadResults() {
  for (size_t k = 0; k < plan_.results.size(); ++k) {
    if (plan_.results[k].in_reply || !IsReturned(request_, k)) continue;
    Copy("download", Result(k), {{kReply, k}, 0, Result(k).bytes});
  }
}

BufferRange StepPlanner::Allocate(BufferId buffer, int64_t bytes) {
  int64_t& size = section_.buffers[buffer];
  size = std::max(size, bytes);
  return {buffer, 0, bytes};
}

StepPlanner::Ranges StepPlanner::Fields(size_t part, int64_t outputs, BufferId::Role role) {
  Ranges fields;
  for (const fold::Input& field : parts()[part].fields()) {
    const int64_t bytes = outputs * parts()[part].width() * SizeOf(field.dtype);
    fields.push_back(Allocate({role, part, fields.size()}, bytes));
  }
  return fields;
}

// The task of a histogram takes its edges as a further output, and that of a quantile its shares.
StepPlanner::Ranges StepPlanner::WithEdges(size_t part, Ranges fields) const {
  const int64_t bytes = std::ssize(parts()[part].edges) * SizeOf(DType::kF64);
  if (bytes > 0) fields.push_back({{kEdges, part}, 0, bytes});
  if (parts()[part].sketch) fields.push_back({{kSketch}});
  return fields;
}

BufferRange StepPlanner::Result(size_t result) const {
  return {{plan_.results[result].in_reply ? kReply : kResult, result},
          0,
          BytesOf(plan_.results[result].type)};
}

void StepPlanner::Copy(const char* purpose, const BufferRange& from, const BufferRange& to) {
  if (to.bytes > 0) Add({purpose, Step::Copy(), {from}, {to}}, {});
}

void StepPlanner::Write(const char* purpose, std::string bytes, const BufferRange& to) {
  if (to.bytes > 0) Add({purpose, Step::Copy{std::move(bytes)}, {}, {to}}, {});
}

void StepPlanner::Launch(const char* purpose, Task task, Ranges inputs, Ranges outputs) {
  if (task.plan.outputs == 0) return;
  Grouper::Forecast one_task;
  one_task.tasks.push_back(std::move(task));
  Add({purpose, Step::Launch(), std::move(inputs), std::move(outputs)}, std::move(one_task));
}

void StepPlanner::Add(Step step, Grouper::Forecast forecast) {
  Cost& total = section_.cost;
  for (size_t k = 0; k < forecast.tasks.size(); ++k) {
    if (!forecast.tasks[k].adds_to_sketch()) continue;
    Append(forecast, Sketch::Predict(forecast.tasks[k]));
    total.immediate = false;
  }
  total.scratch_bytes += forecast.scratch_bytes;
  for (Task& task : forecast.tasks) {
    const Cost& cost = step.tasks.emplace_back(compiler_.PlanTask(std::move(task))).cost;
    total.least_seconds += cost.least_seconds;
    total.scratch_bytes += cost.scratch_bytes;
    total.immediate &= cost.immediate;
  }
  if (!std::holds_alternative<Step::Launch>(step.work)) {
    total.immediate &= compiler_.host_access().immediate_copies;
  }
  section_.steps.push_back(std::move(step));
}

}  // namespace warpfold
