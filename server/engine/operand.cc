#include "server/engine/operand.h"

#include "common/reason.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold {

void AddNeed(const Operand& operand, Store::Needs& needs) {
  if (const auto* resident = std::get_if<ResidentView>(&operand)) {
    needs.try_emplace(resident->name, Use::kRead);
  }
}

bool IsStreamed(const Operand& operand) { return std::holds_alternative<Streamed>(operand); }

bool IsOpenEnded(const Operand& operand) {
  const auto* streamed = std::get_if<Streamed>(&operand);
  return streamed != nullptr && !streamed->shape.empty() && streamed->shape[0] == kUnknownExtent;
}

absl::StatusOr<Array> Resolver::Resolve(const Operand& operand, const Store::Claim& claim) {
  if (const auto* view = std::get_if<TensorView>(&operand)) {
    WF_ASSIGN_OR_RETURN(const Footprint footprint,
                        CheckBounds(view->dtype, view->layout, view->bytes.size()));
    return Array{view->dtype, footprint.end == 0 ? Layout{view->layout.shape} : view->layout,
                 Place::OnHost(view->bytes.data())};
  }
  if (const auto* reference = std::get_if<ResidentView>(&operand)) {
    WF_ASSIGN_OR_RETURN(const Resident* tensor, claim.Find(*reference));
    return tensor->View(reference->view);
  }
  if (const auto* view = std::get_if<SharedView>(&operand)) return ResolveShared(*view);
  if (const auto* reference = std::get_if<StepResult>(&operand)) return ResolveStep(*reference);

  const auto& [dtype, shape] = std::get<Streamed>(operand);
  Array pending = {dtype, {shape}};
  if (IsOpenEnded(operand)) pending.layout.shape[0] = 0;
  WF_RETURN_IF_ERROR(ElementCount(pending.layout.shape).status());
  return pending;
}

absl::StatusOr<Array> Resolver::ResolveShared(const SharedView& view) {
  WF_ASSIGN_OR_RETURN(const std::shared_ptr<const Region> region, regions_.Find(view.region));
  const int64_t size = std::ssize(region->bytes());
  if (view.byte_offset < 0 || view.byte_offset > size) {
    return Invalid("byte_offset is ", view.byte_offset, " but region ", Quoted(view.region),
                   " has ", size, " bytes");
  }
  const Array buffer = {.dtype = view.dtype,
                        .base = Place::OnHost(region->bytes().data()) + view.byte_offset};
  absl::StatusOr<Array> array = buffer.View(view.layout, size - view.byte_offset);
  if (!array.ok()) return Within(absl::StrCat("region ", Quoted(view.region)), array.status());

  const Footprint footprint = *FootprintOf(array->layout);
  const int64_t end = view.byte_offset + footprint.end * SizeOf(view.dtype);
  WF_RETURN_IF_ERROR(
      region->PrepareToRead(view.byte_offset + footprint.begin * SizeOf(view.dtype), end));
  read_.emplace_back(region, end);
  return array;
}

absl::StatusOr<Array> Resolver::ResolveStep(const StepResult& reference) const {
  if (steps_ == nullptr) return Invalid("a step's result can be used only within a Batch");
  if (reference.step < 0 || reference.step >= std::ssize(*steps_)) {
    return Invalid("step is ", reference.step, "; it must be one of the ", steps_->size(),
                   " before this one, counted from 0");
  }
  const absl::StatusOr<std::vector<Array>>& results = (*steps_)[reference.step];
  if (!results.ok()) {
    return Failure(Reason::kStepFailed, "it needs step ", reference.step, ", which failed");
  }
  if (reference.result < 0 || reference.result >= std::ssize(*results)) {
    return Invalid("result is ", reference.result, " but step ", reference.step, " has ",
                   results->size(), ", counted from 0");
  }
  const Array& result = (*results)[reference.result];
  return reference.view ? result.View(*reference.view, result.bytes()) : result;
}

absl::Status Resolver::CheckRegions() const {
  for (const auto& [region, end] : read_) WF_RETURN_IF_ERROR(region->CheckIntact(end));
  return absl::OkStatus();
}

}  // namespace warpfold
