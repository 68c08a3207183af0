#include "server/cpu/schedule.h"

#include <algorithm>
#include <optional>
#include <span>

#include "server/cpu/chooser.h"
#include "server/cpu/pairs/layout.h"
#include "server/cpu/selection/key_reader.h"
#include "server/cpu/tuning.h"

namespace warpfold::cpu {
namespace {

constexpr int64_t kStripStates = 2048;  // A field of a strip stays in the first-level cache.
constexpr int64_t kLargestBlock = 1 << 20;
constexpr int64_t kFewestBlocks = 64;
constexpr size_t kFewFields = 8;
constexpr int64_t kWantedTasks = 256;
constexpr int64_t kSliceDepth = 128;  // Elements that repay storing and merging one state.
constexpr int kCompanionTile = 8;
constexpr int64_t kPartialFields = 1 << 19;  // Words of states that wait to be merged: 4 MiB.

int64_t LongestChain(const fold::Fold& fold) { return fold.fragile() ? 1 << 12 : kLongestChain; }

int64_t StepsPerRun(const Schedule& s, const fold::Fold& fold) {
  const int64_t depth = std::clamp<int64_t>(s.along.extent, 1, s.block_depth);
  return std::max<int64_t>(LongestChain(fold) * s.copies / depth, 1);
}

void SizeBlocks(Schedule& s, bool strided, const Task& task) {
  // Streams gather speed with their length, so their blocks are as large as still leaves enough.
  const int64_t share = task.plan.outputs * task.plan.length / kFewestBlocks;
  const int64_t elements = s.variant.streams > 1 && !task.fold.fragile()
                               ? PowerOfTwoIn(share, kBlockElements, kLargestBlock)
                               : kBlockElements;
  const int64_t tile = s.variant.tile;
  const int64_t lanes = s.variant.lanes;
  if (s.variant.form == Form::kRows) {
    s.copies = s.variant.joins_lanes ? 1 : lanes * s.variant.parts;
    // Strided rows share cache lines with their neighbours, and short blocks find them still
    // cached.
    s.block_depth = strided ? 2048 : elements;
    const int64_t depth = std::min(s.along.extent, s.block_depth);
    s.block_outputs = std::min({elements / depth, kStripStates / s.copies, s.across.extent});
    return;
  }
  if (s.variant.form == Form::kThinColumns) {
    s.copies = std::max(lanes, PowerOfTwoIn(64 / s.across.extent, 1, 64));
  }
  // A small state can come from the second-level cache, which buys longer streams.
  const bool wide = s.variant.streams > 1 && task.fold.fields().size() <= kFewFields;
  s.block_outputs =
      std::min(s.across.extent, strided ? kStripStates / 8 : kStripStates * (wide ? 4 : 1));
  // An odd number of tiles keeps the streams out of each other's cache sets.
  const int64_t depth = std::min(elements / s.block_outputs, LongestChain(task.fold) * s.copies);
  s.block_depth = (CeilDiv(depth, tile * s.copies) | 1) * tile * s.copies;
}

// Makes loops[level] step by blocks. Gives the iterations of the nest, and of the loops inside that
// one.
std::pair<int64_t, int64_t> StepByBlocks(std::vector<Loop>& loops, size_t level, int64_t block) {
  Loop& loop = loops[level];
  for (int64_t& stride : loop.strides) stride *= std::min(block, loop.extent);
  loop.extent = CeilDiv(loop.extent, block);
  int64_t all = 1;
  int64_t inner = 1;
  for (size_t k = 0; k < loops.size(); ++k) {
    all *= loops[k].extent;
    if (k > level) inner *= loops[k].extent;
  }
  return {all, inner};
}

int64_t Slices(const Schedule& s, const Task& task) {
  const int64_t length = task.plan.length;
  const int64_t fields = s.block_outputs * s.copies * std::ssize(task.fold.fields());
  const int64_t tasks = PowerOfTwoIn(kPartialFields / fields, 1, kWantedTasks);
  return std::max<int64_t>(1,
                           std::min({tasks / s.strips, s.steps, length / (kSliceDepth * s.copies),
                                     length * s.block_outputs / kBlockElements}));
}

void CutLoops(Schedule& s, const Choice& choice) {
  std::tie(s.strips, s.strip_period) =
      StepByBlocks(s.strip_loops, choice.across, s.block_outputs / (s.layer ? s.layer->extent : 1));
  std::tie(s.steps, s.step_period) = StepByBlocks(s.step_loops, choice.along, s.block_depth);
}

Schedule ScheduleOf(const Plan& plan, const Choice& choice) {
  return {.across = plan.kept[choice.across],
          .along = plan.reduced[choice.along],
          .length = plan.length,
          .strip_loops = plan.kept,
          .step_loops = plan.reduced};
}

// A small block of columns takes less time than starting and finishing its strip. So a strip then
// takes a layer of such blocks from the next kept loop, if their results are neighbours.
void StackLayers(Schedule& s, Choice& choice) {
  if (s.variant.form != Form::kColumns || choice.across == 0) return;
  const Loop& outer = s.strip_loops[choice.across - 1];
  const int64_t width = s.across.extent;
  const int64_t layers =
      std::min({kStripStates / width, kBlockElements / 4 / (width * std::max<int64_t>(s.length, 1)),
                outer.extent});
  if (layers < 2 || s.block_outputs < width ||
      outer.strides[kResultOperand] != width * s.across.strides[kResultOperand])
    return;
  s.layer = {width, outer.strides};
  s.across.extent *= outer.extent;
  s.block_outputs = layers * width;
  s.strip_loops.erase(s.strip_loops.begin() + static_cast<ptrdiff_t>(choice.across--));
}

// The runs become the outermost kept loop.
Plan WithRuns(const Task& task) {
  Plan plan = task.plan;
  plan.kept.insert(plan.kept.begin(), Loop{task.runs->count})->strides[kResultOperand] =
      task.runs->result_stride;
  plan.length = CeilDiv(task.runs->covered, task.runs->count);
  return plan;
}

// A selection reads again the k tiles that have the best elements. Long tiles leave few to choose
// among, but more elements to read again.
int SelectionTile(const Schedule& s, const Task& task) {
  const int64_t extent = std::min(s.length, s.along.extent);
  const int64_t vectors = s.variant.form == Form::kRows ? extent / s.variant.lanes : extent;
  for (const int tile : {fold::kMaxTile, 4}) {
    if (tile <= vectors && 2 * extent >= task.table->width * tile * tile) {
      return task.fold.AffordableTile(tile);
    }
  }
  return 1;
}

void SizeTableBlocks(Schedule& s, const Task& task) {
  constexpr int64_t kStripEntries = 1 << 14;  // Of all its outputs' tables together.
  constexpr int64_t kScannedWords = 1 << 17;  // Of a block of columns.
  constexpr int64_t kNeighbours = 16;         // Outputs that may share a cache line.
  constexpr int64_t kTilesPerSelected = 16;   // So that few of a block's tiles are read again.
  const int64_t width = task.table->width;
  const bool selects = task.table->kind == fold::Table::kSelection;
  const bool strided = s.variant.access[task.plan.primary] == Access::kStrided;
  int64_t tiles = selects ? kTilesPerSelected * width : 0;
  int64_t outputs = kStripEntries / width;
  if (s.variant.form == Form::kColumns) {
    tiles = std::clamp<int64_t>(tiles, 62, kScannedWords / kNeighbours) | 1;
    outputs = std::min(outputs, (selects ? kScannedWords : kStripEntries) / (tiles - 1));
  } else {
    tiles = std::max<int64_t>(2 * tiles, strided ? 512 : selects ? 4096 : kBlockElements);
    // Short rows share the cost of starting a strip.
    outputs = std::min(outputs, strided ? kNeighbours : kStripEntries / (s.along.extent + 256));
  }
  s.block_depth = std::min(tiles, 4 * fold::kMaxSelected) * s.variant.tile;
  s.block_outputs = std::min(s.across.extent, PowerOfTwoIn(outputs, 1, kStripStates));
}

Schedule TableSchedule(const Task& task) {
  constexpr int64_t kLeastDepth = 16;
  constexpr int64_t kWidestInColumns = 1024;
  const Plan plan = task.runs ? WithRuns(task) : task.plan;
  const Chooser chooser(task);
  const bool selects = task.table->kind == fold::Table::kSelection;
  const bool counts = task.table->kind == fold::Table::kHistogram;
  const bool sorted = task.runs && task.runs->kind == Runs::kSorted;
  const Loop& inner = plan.kept.back();
  const bool columns = !sorted && inner.strides[plan.primary] == 1 &&
                       inner.extent >= chooser.lanes() && task.table->width <= kWidestInColumns;
  const Choice choice = {
      columns ? Form::kColumns : Form::kRows, plan.kept.size() - 1,
      plan.reduced.back().extent >= kLeastDepth
          ? plan.reduced.size() - 1
          : static_cast<size_t>(std::ranges::max_element(plan.reduced, {}, &Loop::extent) -
                                plan.reduced.begin())};

  Schedule s = ScheduleOf(plan, choice);
  s.strategy = selects ? "selection" : task.adds_to_sketch() ? "sketch" : "histogram";
  s.variant = {.form = choice.form,
               .lanes = chooser.lanes(),
               .access = chooser.VariantOf(choice.form, s.across, s.along).access,
               .table = task.table->kind,
               .f32_values = task.table->fits_f32};
  if (counts && !task.fold.sprawling()) {
    // Counts do not depend on the order of the elements, so these vectors can be wider.
    const int64_t extent = columns ? inner.extent : std::min(s.length, s.along.extent);
    s.variant.lanes = s.variant.f32_values && extent >= 16 ? 16 : 8;
  }
  s.variant.tile = selects && !sorted ? SelectionTile(s, task) : 1;
  SizeTableBlocks(s, task);
  CutLoops(s, choice);
  // A slice must repay adding its tables to the others'.
  const int64_t least_depth = std::max(s.block_depth, 16 * task.table->width);
  s.slices = std::max<int64_t>(1, std::min({kWantedTasks / s.strips, s.length / least_depth,
                                            s.length * s.block_outputs / kBlockElements}));
  return s;
}

// Each slice of the axis has the states of all groups to itself. For a vector, those are the one
// strip. For rows, a strip is some of the columns.
Schedule ScatterSchedule(const Task& task) {
  constexpr int64_t kCachedWords = 1 << 15;
  const bool rows = task.plan.outputs > 1;
  const Plan plan = rows ? task.plan : WithRuns(task);
  const Choice choice = rows ? Choice{Form::kColumns, plan.kept.size() - 1} : Choice{Form::kRows};
  const Chooser chooser(task);
  Schedule s = ScheduleOf(plan, choice);
  s.strategy = "scatter";
  s.length = CeilDiv(task.runs->covered, task.runs->count);
  s.variant = {.form = choice.form,
               .lanes = chooser.lanes(),
               .tile = 1,
               .access = chooser.VariantOf(choice.form, s.across, s.along).access,
               .runs = Runs::kScattered,
               .id_type = task.runs->id_type};
  s.block_outputs = rows ? std::min(s.across.extent, kStripStates) : s.across.extent;
  s.block_depth = rows ? kBlockElements / s.block_outputs : kBlockElements;
  s.group_states = rows ? CeilDiv(s.block_outputs, chooser.lanes()) * chooser.lanes() : 1;
  CutLoops(s, choice);
  const int64_t words = task.runs->count * s.group_states * std::ssize(task.fold.fields());
  s.variant.many_groups = !rows && words > kCachedWords;
  // A large input repays more copies of the states, and so more threads.
  const int64_t room = std::max(kPartialFields, task.plan.length / 64 * s.group_states);
  s.slices = std::min(
      {PowerOfTwoIn((rows ? room : kPartialFields) / words, 2, kWantedTasks), s.steps, s.length});
  return s;
}

Schedule RunsSchedule(const Task& task) {
  const Runs& runs = *task.runs;
  const Plan plan = WithRuns(task);
  const Chooser chooser(task);
  const Loop& inner = plan.kept.back();
  const bool wide = inner.strides[plan.primary] == 1 && inner.extent >= chooser.lanes();
  Choice choice = wide ? Choice{Form::kColumns, plan.kept.size() - 1} : Choice{Form::kRows};

  Schedule s = ScheduleOf(plan, choice);
  const Variant plain = chooser.VariantOf(choice.form, s.across, s.along);
  s.strategy = runs.kind == Runs::kSegments ? "segments" : "sorted_groups";
  s.block_outputs = std::min(s.across.extent, kStripStates);
  s.block_depth = s.along.extent;
  s.variant = {.form = choice.form,
               .lanes = plain.lanes,
               .tile = plain.tile,
               .access = plain.access,
               .runs = runs.kind};
  // This takes in every axis of less than a vector, which the other kernel would read past.
  s.variant.run_per_lane = !wide && runs.kind == Runs::kSegments && runs.longest <= plain.lanes;
  // What whole tiles leave of a run is taken a row at a time, so only heavy folds have long ones.
  if (wide) s.variant.tile = task.fold.AffordableTile(task.fold.loop_size() > kLightFold ? 8 : 4);
  // A tile's indices must be evenly spaced.
  if (s.variant.run_per_lane || (runs.kind == Runs::kSorted && (!wide || task.fold.uses_index()))) {
    s.variant.tile = 1;
  }
  if (!wide) {
    s.copies = s.variant.run_per_lane ? 1 : chooser.lanes();
    s.block_outputs = std::min(
        runs.count, PowerOfTwoIn(kBlockElements / (s.length + 1), 1, kStripStates / s.copies));
  }
  if (choice.across == 1) StackLayers(s, choice);  // Each run is then a layer.
  CutLoops(s, choice);
  return s;
}

int64_t BlockExtent(int64_t extent, int64_t block, int64_t iteration) {
  return std::min(block, extent - iteration % CeilDiv(extent, block) * block);
}

Schedule FoldSchedule(const Task& task) {
  constexpr std::array kStrategies = {"rows", "columns", "short_rows", "thin_columns"};
  const Plan& plan = task.plan;
  const Chooser chooser(task);
  Choice choice = chooser.Cheapest();

  Schedule s = ScheduleOf(plan, choice);
  s.variant = chooser.VariantOf(choice.form, s.across, s.along);
  const bool strided = s.variant.access[plan.primary] == Access::kStrided;
  const bool dense = !strided && s.variant.access[plan.primary] != Access::kAlternate;
  s.strategy = dense ? kStrategies[static_cast<size_t>(choice.form)] : "strided";
  SizeBlocks(s, strided, task);
  StackLayers(s, choice);
  CutLoops(s, choice);
  s.slices = Slices(s, task);
  s.steps_per_run = StepsPerRun(s, task.fold);
  return s;
}

// An input that some loop stands still on is read again, as is one that a companion folds.
std::bitset<kMaxInputs> InputsReadOnce(const Task& task) {
  constexpr int64_t kCachedBytes = 32 << 20;
  std::bitset<kMaxInputs> once;
  if (task.companion) return once;
  for (const auto [dtype, operand] : task.fold.inputs()) {
    const auto moves = [&](const Loop& loop) {
      return loop.extent == 1 || loop.strides[operand] != 0;
    };
    once[operand] = task.plan.outputs * task.plan.length > kCachedBytes / SizeOf(dtype) &&
                    std::ranges::all_of(task.plan.kept, moves) &&
                    std::ranges::all_of(task.plan.reduced, moves);
  }
  return once;
}

Schedule ScheduleOfKind(const Task& task) {
  if (task.finds_quantiles()) return QuantileSchedule(task);
  if (task.table) return TableSchedule(task);
  if (task.runs && task.runs->kind == Runs::kScattered) return ScatterSchedule(task);
  if (task.runs) return RunsSchedule(task);
  if (const std::optional<Pairs> pairs = PairsOf(task)) return PairSchedule(task, *pairs);
  return FoldSchedule(task);
}

}  // namespace

int64_t Schedule::FirstRun(int64_t strip) const {
  const int64_t block = strip / (strips / strip_loops.front().extent);
  if (layer) return block * (block_outputs / layer->extent);
  return variant.runs && variant.form == Form::kRows ? block * block_outputs : block;
}

int64_t Schedule::FirstStep(int64_t slice) const {
  return steps / slices * slice + std::min(slice, steps % slices);
}

int64_t Schedule::OutputsAt(int64_t strip) const {
  return BlockExtent(across.extent, block_outputs, strip / strip_period);
}

int64_t Schedule::DepthAt(int64_t step) const {
  return BlockExtent(along.extent, block_depth, step / step_period);
}

Schedule MakeSchedule(const Task& task) {
  Schedule s = ScheduleOfKind(task);
  if (!s.variant.pairs) s.variant.read_once = InputsReadOnce(task);
  return s;
}

Variant CompanionVariant(const fold::Fold& companion, const Variant& of_table) {
  return {.form = of_table.form,
          .lanes = std::min(of_table.lanes, LanesFor(companion)),
          .tile = companion.AffordableTile(kCompanionTile),
          .access = of_table.access};
}

Schedule CompanionSchedule(const Task& task) {
  Schedule s = TableSchedule(task);
  s.variant = CompanionVariant(*task.companion, s.variant);
  s.copies = s.variant.form == Form::kRows ? s.variant.lanes : 1;
  s.steps_per_run = StepsPerRun(s, *task.companion);
  return s;
}

// A table's blocks suit a fold if they hold several of its tiles, and keep its chains short.
bool CompanionGains(const Task& task) {
  const Schedule s = CompanionSchedule(task);
  const int64_t chain = std::min(s.along.extent, s.block_depth) / s.copies;
  return !task.companion->sprawling() &&
         s.variant.access[task.plan.primary] == Access::kContiguous &&
         chain >= int64_t{4} * kCompanionTile &&
         chain <= LongestChain(*task.companion) * s.variant.tile;
}

// The fold does more for each element, but a selection pays for each output, and more down columns.
// Both give the same table, so the choice may depend on the processor. It must not if there is a
// companion, which adds in another order when it has a pass of its own.
bool FoldSelectsFaster(const Task& selection) {
  constexpr int64_t kFewestElements = 1 << 17;  // To repay compiling a kernel for each k.
  const Plan& plan = selection.plan;
  if (plan.outputs * plan.length < kFewestElements) return false;
  int64_t longest = 64 * selection.table->width;
  if (TableSchedule(selection).variant.form == Form::kColumns) longest *= 8;
  if (HasWideVectors() && !selection.companion) longest *= 4;
  return plan.length <= longest;
}

}  // namespace warpfold::cpu
