#include "server/engine/part_state.h"

#include <algorithm>
#include <utility>

#include "common/status.h"

namespace warpfold {
namespace {

std::vector<Array> Viewed(std::vector<Array> fields, const Layout& layout) {
  for (Array& field : fields) field.layout = layout;
  return fields;
}

int64_t CapacityOf(const std::vector<Array>& fields) {
  return fields.empty() ? -1 : fields.front().layout.shape[0];
}

}  // namespace

PartState::Fields PartState::fields() const { return Viewed(fields_, {{filled_ * part_.width()}}); }

absl::StatusOr<PartState::Fields> PartState::Allocate(int64_t outputs) const {
  const Shape shape = {outputs, part_.width()};
  WF_RETURN_IF_ERROR(Within("the state", ElementCount(shape).status()));
  Fields fields;
  for (const fold::Input& field : part_.fields()) {
    WF_ASSIGN_OR_RETURN(fields.emplace_back(),
                        Array::Allocate(station_, Pool::kWorking, field.dtype, {shape}));
  }
  return fields;
}

absl::Status PartState::Reserve(int64_t outputs) {
  if (outputs <= CapacityOf(fields_)) return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(Fields larger, Allocate(std::max(outputs, filled_ + filled_ / 2)));
  for (size_t k = 0; const Array& field : fields()) {
    WF_RETURN_IF_ERROR(runner_.Move(field.base, larger[k++].base, field.bytes()));
  }
  fields_ = std::move(larger);
  return absl::OkStatus();
}

absl::Status PartState::Take(std::span<const Array> inputs, const Problem& problem, int64_t first,
                             const Tuning& tuning) {
  const auto accumulate = [&](const Fields& into, int64_t at) {
    return runner_.Run(
        {part_.accumulate, inputs, Viewed(into, {problem.result.shape, {}, at}), problem, tuning});
  };
  if (part_.table) {
    if (first == filled_) WF_RETURN_IF_ERROR(Extend(first + problem.outputs));
    return Collect(part_.accumulate, inputs, problem, first);
  }
  if (first == filled_) {
    WF_RETURN_IF_ERROR(Reserve(first + problem.outputs));
    filled_ += problem.outputs;
    return accumulate(fields_, first);
  }
  WF_RETURN_IF_ERROR(ReserveScratch(problem.outputs));
  WF_RETURN_IF_ERROR(accumulate(scratch_, 0));
  return Join({{problem.outputs}, {}, first}, Viewed(scratch_, {{problem.outputs}}));
}

absl::Status PartState::ReserveScratch(int64_t outputs) {
  if (outputs <= CapacityOf(scratch_)) return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(scratch_, Allocate(outputs));
  return absl::OkStatus();
}

absl::Status PartState::TakeRuns(std::span<const Array> inputs, const Problem& block, size_t axis,
                                 const Cut& cut, const Layout& reached, int64_t outputs) {
  if (part_.table) {
    WF_RETURN_IF_ERROR(Extend(outputs));
    WF_ASSIGN_OR_RETURN(const Fields tables, TablesAt(reached));
    return CollectRuns(runner_, part_, inputs, block, axis, cut, tables);
  }
  if (filled_ == 0 && block.outputs * cut.count == outputs) {
    WF_RETURN_IF_ERROR(Reserve(outputs));
    filled_ = outputs;
    return FoldRuns(runner_, part_, inputs, block, axis, cut, Viewed(fields_, reached));
  }
  WF_RETURN_IF_ERROR(Extend(outputs));
  WF_RETURN_IF_ERROR(ReserveScratch(block.outputs * cut.count));
  const Fields fresh = Viewed(scratch_, {reached.shape});
  WF_RETURN_IF_ERROR(FoldRuns(runner_, part_, inputs, block, axis, cut, fresh));
  return Join(reached, fresh);
}

// The outputs of a task that adds to tables.
absl::StatusOr<PartState::Fields> PartState::TablesAt(const Layout& layout) {
  Fields tables = Viewed(fields_, layout);
  if (part_.selects()) return tables;
  if (!edges_) {
    const Array on_host = {
        DType::kF64, {{std::ssize(part_.edges)}}, Place::OnHost(part_.edges.data())};
    WF_ASSIGN_OR_RETURN(edges_, runner_.Bring(station_, on_host));
  }
  tables.push_back(*edges_);
  return tables;
}

// Adds to the tables of the outputs from `first` on.
absl::Status PartState::Collect(const fold::Fold& entries, std::span<const Array> inputs,
                                const Problem& problem, int64_t first) {
  if (problem.length == 0) return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(const Fields tables, TablesAt({problem.result.shape, {}, first}));
  return runner_.Run({.fold = entries,
                      .inputs = inputs,
                      .outputs = tables,
                      .problem = problem,
                      .table = part_.table});
}

absl::Status PartState::Join(const Layout& layout, const Fields& others) {
  const Fields ours = Viewed(fields_, layout);
  Fields both = ours;
  both.insert(both.end(), others.begin(), others.end());
  return runner_.Run({part_.join, both, ours, Elementwise(layout)});
}

absl::Status PartState::Absorb(const Fields& others, int64_t outputs) {
  if (filled_ == 0 && !part_.selects()) {
    WF_RETURN_IF_ERROR(Reserve(outputs));
    filled_ = outputs;
    for (size_t k = 0; k < others.size(); ++k)
      WF_RETURN_IF_ERROR(runner_.Copy(others[k], fields_[k]));
    return absl::OkStatus();
  }
  if (!part_.selects()) return Join(others.front().layout, others);

  if (filled_ == 0) WF_RETURN_IF_ERROR(Reset(outputs));
  const Layout rows = {{outputs, part_.width()}};
  WF_ASSIGN_OR_RETURN(const Problem problem,
                      MakeProblem(std::vector{TensorType{DType::kU64, rows}}, {.axes = {{1}}}));
  return Collect(part_.merge, Viewed(others, rows), problem, 0);
}

// The identity is what a fold gives for no elements.
absl::Status PartState::Extend(int64_t outputs) {
  WF_RETURN_IF_ERROR(Reserve(outputs));
  const int64_t first = std::exchange(filled_, outputs);
  const fold::Fold& fold = part_.table ? part_.merge : part_.accumulate;
  const Layout layout = {{(outputs - first) * part_.width()}, {}, first * part_.width()};
  Fields nothing;
  for (const fold::Input& input : fold.inputs()) {
    nothing.push_back({input.dtype, {{layout.shape[0], 0}}, {&station_}});
  }
  Problem problem = Elementwise(layout);
  problem.length = 0;
  return runner_.Run({fold, nothing, Viewed(fields_, layout), problem});
}

absl::Status PartState::Reset(int64_t outputs) {
  filled_ = 0;
  return Extend(outputs);
}

absl::Status PartState::Finish(std::span<const Array> results, int64_t count) {
  Fields own;
  for (const size_t k : part_.results) own.push_back(results[k]);
  const Layout& layout = own.front().layout;
  return runner_.Run({.fold = part_.finish,
                      .inputs = Viewed(fields_, {layout.shape}),
                      .outputs = own,
                      .problem = Elementwise(layout),
                      .count = count});
}

}  // namespace warpfold
