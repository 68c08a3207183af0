#include "server/engine/execution/section_runner.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/status.h"
#include "server/base/overloaded.h"
#include "server/engine/planning/take.h"
#include "server/engine/state/checksum.h"

namespace warpfold {

void SectionRunner::BindMerged(const MergedState& state) {
  Bind({BufferId::kMergedState}, state.body);
  merged_ = state;
}

absl::Status SectionRunner::AllocateBuffers(const Section& section) {
  for (const auto& [buffer, bytes] : section.buffers) {
    Memory& memory = buffers_[buffer];
    if (memory.owner != nullptr && memory.bytes >= bytes) continue;
    if (buffer.role != BufferId::kState) memory = {};
    // A state that grows with a stream's rows gets room to spare, so that it is seldom copied.
    WF_ASSIGN_OR_RETURN(Memory larger, Allocate(std::max(bytes, memory.bytes + memory.bytes / 2)));
    if (memory.bytes > 0) WF_RETURN_IF_ERROR(Copy(memory, larger));
    memory = std::move(larger);
  }
  return absl::OkStatus();
}

absl::Status SectionRunner::Run(const Section& section,
                                std::span<const std::shared_ptr<const Kernel>> kernels) {
  WF_RETURN_IF_ERROR(AllocateBuffers(section));
  if (section.steps.empty()) return absl::OkStatus();
  std::vector<ReadyTask> tasks;
  for (const Step& step : section.steps) {
    if (!std::holds_alternative<Step::Launch>(step.work)) continue;
    WF_ASSIGN_OR_RETURN(ReadyTask ready,
                        dispatcher_.Prepare(device_, step.tasks.front(),
                                            kernels.empty() ? nullptr : kernels[tasks.size()]));
    tasks.push_back(std::move(ready));
  }
  WF_RETURN_IF_ERROR(dispatcher_.Lease(device_, section.cost));

  auto next_task = tasks.begin();
  for (const Step& step : section.steps) {
    const std::vector<Memory> inputs = MemoryOf(step.inputs);
    const std::vector<Memory> outputs = MemoryOf(step.outputs);
    const auto copy = [&](const Step::Copy& work) {
      if (work.prefetch) return dispatcher_.Prefetch(inputs.front(), outputs.front());
      const Memory constant = Memory::OnHost(work.constant.data(), std::ssize(work.constant));
      return Copy(inputs.empty() ? constant : inputs.front(), outputs.front());
    };
    const auto launch = [&](const Step::Launch&) {
      if (step.tasks.front().task.adds_to_sketch()) {
        (next_task++)->scratch.Set(0);  // The sketch prepares the task each time that it runs it.
        return sketches_.Add(step.tasks.front(), inputs, outputs);
      }
      return dispatcher_.Launch(step.tasks.front(), std::move(*next_task++), inputs, outputs);
    };
    const auto check_keys = [&](const Step::CheckKeys& work) {
      return CheckKeys(work, inputs.front(), step.inputs.front().buffer.role == BufferId::kBlock);
    };
    const auto fold = [&](const GroupedFold& work) {
      if (groups_) WF_RETURN_IF_ERROR(grouping_->AddReached(work, *groups_));
      return grouping_->Fold(work, inputs, outputs);
    };
    const auto pack = [&](const Step::Pack& work) { return Pack(work, inputs, outputs.front()); };
    const auto expand = [&](const Step::Expand& work) { return Expand(work, outputs); };
    const auto merge = [&](const Step::MergeSketches& work) {
      return sketches_.Merge({{work.header, merged_.contents}, work.fused}, merged_.body);
    };
    const auto read = [&](const Step::ReadSketch& work) {
      return sketches_.Read(*work.part, work.reduction, outputs[0], outputs[1]);
    };
    const auto list = [&](const Step::ListRows& work) {
      return List(work, inputs.front(), outputs[0], outputs[1]);
    };
    WF_RETURN_IF_ERROR(std::visit(
        Overloaded{copy, launch, check_keys, fold, pack, expand, merge, read, list}, step.work));
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> SectionRunner::CountGroups(const DeviceTensor& ids) {
  // Only the span that the ids touch is copied, if they are not on this device.
  const auto [begin, end] = *FootprintOf(ids.layout);
  Memory span = ids.memory.Slice(begin * SizeOf(ids.dtype), (end - begin) * SizeOf(ids.dtype));
  TensorType type = ids;
  type.layout.offset -= begin;
  if (!span.on_host && !IsInPlace(span, device_) && span.bytes > 0) {
    WF_ASSIGN_OR_RETURN(const Memory copy, Allocate(span.bytes));
    WF_RETURN_IF_ERROR(Copy(std::exchange(span, copy), copy));
  }
  absl::StatusOr<int64_t> count = device_.compiler().grouper().CountGroups(type, span, *this);
  WF_RETURN_IF_ERROR(Wait());
  return count;
}

absl::Status SectionRunner::TrackGroups(int64_t axis, int64_t groups) {
  WF_ASSIGN_OR_RETURN(Memory bits, AllocateOnHost(GroupSet::BytesFor(groups)));
  group_axis_ = axis;
  groups_.emplace(std::move(bits));
  return absl::OkStatus();
}

absl::Status SectionRunner::CheckKeys(const Step::CheckKeys& check, const Memory& keys,
                                      bool of_block) {
  if (of_block) grouping_.reset();
  if (grouping_ == nullptr) {
    WF_ASSIGN_OR_RETURN(grouping_, device_.compiler().grouper().Open(check.keys, keys, *this));
  }
  if (check.digest) {
    WF_ASSIGN_OR_RETURN(const std::span<const int64_t> offsets, grouping_->Offsets());
    if (DigestOf(offsets) != *check.digest) return Within("states", OtherSegments());
  }
  return grouping_->CheckExtent(check.extent);
}

absl::Status SectionRunner::List(const Step::ListRows& list, Memory indices, const Memory& offsets,
                                 const Memory& order) {
  if (!indices.on_host) {
    WF_ASSIGN_OR_RETURN(const Memory copy, AllocateOnHost(indices.bytes));
    const absl::Status copied = Copy(std::exchange(indices, copy), copy);
    WF_RETURN_IF_ERROR(Wait());
    WF_RETURN_IF_ERROR(copied);
  }
  WF_ASSIGN_OR_RETURN(const Memory words, AllocateOnHost(offsets.bytes));
  const Memory rows = words.Slice(0, order.bytes);
  WF_RETURN_IF_ERROR(ListRows(list, indices, rows.As<int64_t>()));
  WF_RETURN_IF_ERROR(Copy(rows, order));
  std::iota(words.As<int64_t>().begin(), words.As<int64_t>().end(), int64_t{0});
  return Copy(words, offsets);
}

absl::Status SectionRunner::Pack(const Step::Pack& pack, std::span<const Memory> fields,
                                 const Memory& room) {
  StoredForm form = {pack.header, pack.fused};
  std::optional<Provenance>& provenance = form.header.provenance;
  if (provenance && provenance->segments == Provenance::kUnread) {
    WF_ASSIGN_OR_RETURN(const std::span<const int64_t> offsets, grouping_->Offsets());
    provenance->segments = DigestOf(offsets);
  }
  if (pack.group_axis) {
    HoldOnly({*pack.group_axis, groups_->size()}, form.header, form.fused->parts());
  }
  WF_RETURN_IF_ERROR(PackState(*this, form, groups_ ? &*groups_ : nullptr, fields, room));
  WF_ASSIGN_OR_RETURN(const int64_t bytes, sketches_.Pack(form, room));
  if (pack.group_axis) packed_bytes_ = bytes;
  return WriteChecksum(dispatcher_, room.Slice(0, bytes));
}

absl::Status SectionRunner::Expand(const Step::Expand& expand, std::span<const Memory> fields) {
  StoredForm form = {expand.header, expand.fused};
  form.header.held = merged_.contents.held;
  Memory body = merged_.body;
  if (expand.uploads) {
    const StateHeader& header = form.header;
    WF_ASSIGN_OR_RETURN(body,
                        Allocate(StateBody::Of(header.shape, header, form.fused->parts())->bytes));
    WF_RETURN_IF_ERROR(Copy(merged_.body.Slice(0, body.bytes), body));
  }
  const bool tracked = groups_ && form.header.held->axis == group_axis_;
  return ExpandState(*this, form, body, fields, tracked ? &*groups_ : nullptr);
}

absl::Status SectionRunner::Launch(Task task, std::span<const Memory> inputs,
                                   std::span<const Memory> outputs) {
  const PlannedTask planned = device_.compiler().PlanTask(std::move(task));
  if (planned.task.adds_to_sketch()) return sketches_.Add(planned, inputs, outputs);
  WF_ASSIGN_OR_RETURN(ReadyTask ready, dispatcher_.Prepare(device_, planned));
  return dispatcher_.Launch(planned, std::move(ready), inputs, outputs);
}

std::vector<Memory> SectionRunner::MemoryOf(const std::vector<BufferRange>& ranges) const {
  std::vector<Memory> memory;
  memory.reserve(ranges.size());
  for (const auto& [buffer, offset, bytes] : ranges) {
    if (buffer.role == BufferId::kSketch) continue;
    memory.push_back(buffers_.at(buffer).Slice(offset, bytes));
  }
  return memory;
}

}  // namespace warpfold
