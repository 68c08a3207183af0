#include "server/engine/store/operand.h"

#include "common/reason.h"
#include "common/status.h"
#include "common/text.h"
#include "server/base/overloaded.h"
#include "server/engine/planning/block_cut.h"

namespace warpfold {
namespace {

// `region` is all the memory of the region that the view names.
absl::StatusOr<DeviceTensor> ViewWithin(const Memory& region, const SharedView& view) {
  if (view.byte_offset < 0 || view.byte_offset > region.bytes) {
    return Invalid("byte_offset is ", view.byte_offset, " but region ", Quoted(view.region),
                   " has ", region.bytes, " bytes");
  }
  const DeviceTensor buffer = {{view.dtype},
                               region.Slice(view.byte_offset, region.bytes - view.byte_offset)};
  absl::StatusOr<DeviceTensor> tensor = buffer.View(view.layout, buffer.memory.bytes);
  if (!tensor.ok()) return Within(absl::StrCat("region ", Quoted(view.region)), tensor.status());
  return tensor;
}

}  // namespace

void AddNeed(const Operand& operand, Store::Needs& needs) {
  if (const auto* resident = std::get_if<ResidentView>(&operand)) {
    needs.try_emplace(resident->name, Use::kRead);
  }
}

absl::StatusOr<DeviceTensor> OperandResolver::Resolve(const Operand& operand,
                                                      const Store::Claim& claim) {
  using Found = absl::StatusOr<DeviceTensor>;
  const auto in_message = [](const TensorView& view) -> Found {
    WF_ASSIGN_OR_RETURN(const Footprint footprint,
                        CheckBounds(view.dtype, view.layout, view.bytes.size()));
    return DeviceTensor{{view.dtype, footprint.end == 0 ? Layout{view.layout.shape} : view.layout},
                        Memory::OnHost(view.bytes.data(), std::ssize(view.bytes))};
  };
  const auto resident = [&](const ResidentView& reference) -> Found {
    WF_ASSIGN_OR_RETURN(const ResidentTensor* tensor, claim.Find(reference));
    return tensor->View(reference.view);
  };
  const auto streamed = [&](const Streamed& to_come) -> Found {
    DeviceTensor tensor = {{to_come.dtype, {to_come.shape}}, Memory::OnHost(nullptr, 0)};
    if (IsOpenEnded(operand)) tensor.layout.shape[0] = 0;
    WF_RETURN_IF_ERROR(ElementCount(tensor.layout.shape).status());
    return tensor;
  };
  const auto shared = [&](const SharedView& view) {
    const std::string& space = claim.store().name();
    return IsOnGpu(view) ? ResolveOnGpu(view, space) : ResolveShared(view, space);
  };
  return std::visit(Overloaded{in_message, resident, streamed, shared,
                               [&](const StepResult& step) { return ResolveStep(step); }},
                    operand);
}

absl::StatusOr<DeviceTensor> OperandResolver::ResolveShared(const SharedView& view,
                                                            const std::string& space) {
  WF_ASSIGN_OR_RETURN(const std::shared_ptr<const Region> region,
                      regions_->Find(space, view.region));
  Memory all = Memory::OnHost(region->bytes().data(), std::ssize(region->bytes()));
  all.registrable = region->registered_pages();
  WF_ASSIGN_OR_RETURN(DeviceTensor tensor, ViewWithin(all, view));

  const Footprint footprint = *FootprintOf(tensor.layout);
  const int64_t end = view.byte_offset + footprint.end * SizeOf(view.dtype);
  WF_RETURN_IF_ERROR(
      region->PrepareToRead(view.byte_offset + footprint.begin * SizeOf(view.dtype), end));
  read_.emplace_back(region, end);
  return tensor;
}

// Kernels need an input's memory to start at a block of kLoadBlockBytes, its elements to be
// aligned, and each block that holds one of them to exist whole. The first is always possible, by
// moving part of byte_offset into the layout. A tensor that lacks one of the others is copied
// before it is read.
absl::StatusOr<DeviceTensor> OperandResolver::ResolveOnGpu(const SharedView& view,
                                                           const std::string& space) const {
  WF_ASSIGN_OR_RETURN(const Memory all, regions_->on_gpus().Find(space, view.region));
  WF_ASSIGN_OR_RETURN(DeviceTensor tensor, ViewWithin(all, view));
  const int size = SizeOf(view.dtype);
  const int64_t elements = FootprintOf(tensor.layout)->end;
  const int64_t end = view.byte_offset + elements * size;
  if (elements == 0) {
    tensor.memory = all;
  } else if (view.byte_offset % size != 0 || end > all.bytes - all.bytes % kLoadBlockBytes) {
    tensor.memory.needs_copy = true;
  } else {
    const int64_t skew = view.byte_offset % kLoadBlockBytes;
    tensor.memory = all.Slice(view.byte_offset - skew, tensor.memory.bytes + skew);
    tensor.layout.offset += skew / size;
  }
  return tensor;
}

absl::StatusOr<DeviceTensor> OperandResolver::ResolveStep(const StepResult& reference) const {
  if (steps_ == nullptr) return Invalid("a step's result can be used only within a Batch");
  if (reference.step < 0 || reference.step >= std::ssize(*steps_)) {
    return Invalid("step is ", reference.step, "; it must be one of the ", steps_->size(),
                   " before this one, counted from 0");
  }
  const absl::StatusOr<std::vector<DeviceTensor>>& results = (*steps_)[reference.step];
  if (!results.ok()) {
    return Failure(Reason::kStepFailed, "it needs step ", reference.step, ", which failed");
  }
  if (reference.result < 0 || reference.result >= std::ssize(*results)) {
    return Invalid("result is ", reference.result, " but step ", reference.step, " has ",
                   results->size(), ", counted from 0");
  }
  const DeviceTensor& result = (*results)[reference.result];
  return reference.view ? result.View(*reference.view, BytesOf(result)) : result;
}

absl::Status OperandResolver::CheckRegions() const {
  for (const auto& [region, end] : read_) WF_RETURN_IF_ERROR(region->CheckIntact(end));
  return absl::OkStatus();
}

}  // namespace warpfold
