#include "server/engine/resources/device_tensor.h"

#include <algorithm>
#include <utility>

#include "common/status.h"

namespace warpfold {
namespace {

// Leaves `tensor` where kernels that write `to` can read it, copying only the span that it touches.
absl::Status MakeReadable(Dispatcher& dispatcher, DeviceTensor& tensor, const DeviceTensor& to) {
  ManagedDevice& device = *to.device();
  if (IsInPlace(tensor.memory, device)) return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(const Footprint span, FootprintOf(tensor.layout));
  const int size = SizeOf(tensor.dtype);
  const Memory touched = tensor.memory.Slice(span.begin * size, (span.end - span.begin) * size);
  tensor.layout.offset -= span.begin;
  tensor.memory = touched;
  const int64_t in_place = device.compiler().host_access().in_place_bytes;
  if (touched.on_host && std::max(touched.bytes, BytesOf(to)) <= in_place) return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(tensor.memory, device.Allocate(Pool::kWorking, touched.bytes));
  return dispatcher.Copy(touched, tensor.memory);
}

}  // namespace

absl::StatusOr<DeviceTensor> DeviceTensor::Allocate(ManagedDevice& device, Pool pool,
                                                    TensorType type, int64_t capacity) {
  WF_ASSIGN_OR_RETURN(Memory memory, device.Allocate(pool, std::max(BytesOf(type), capacity)));
  return DeviceTensor{std::move(type), std::move(memory)};
}

absl::StatusOr<DeviceTensor> DeviceTensor::View(Layout view, int64_t bytes) const {
  WF_ASSIGN_OR_RETURN(const Footprint footprint, FootprintOf(view));
  if (footprint.end > bytes / SizeOf(dtype)) {
    return Invalid("shape ", ShapeToString(view.shape), " with strides ",
                   ShapeToString(StridesOf(view)), " and offset ", view.offset, " reaches element ",
                   footprint.end - 1, " but there are only ", bytes / SizeOf(dtype),
                   " elements of ", Name(dtype));
  }
  // The strides and the offset of an empty view were not checked, so they must not be used.
  if (footprint.end == 0) view = {std::move(view.shape)};
  return DeviceTensor{{dtype, std::move(view)}, memory};
}

TensorType AsWords(TensorType tensor) {
  const int size = SizeOf(tensor.dtype);
  tensor.dtype = UnsignedOfSize(std::min(size, 8));
  if (size <= 8) return tensor;
  Layout& layout = tensor.layout;
  layout.strides = StridesOf(layout);
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    layout.strides[axis] = layout.shape[axis] > 1 ? 2 * layout.strides[axis] : 0;
  }
  layout.shape.push_back(2);
  layout.strides.push_back(1);
  layout.offset *= 2;
  return tensor;
}

// Copies by running `max` with no reduced axis on the raw bits, so that no copy kernel is needed.
Task CopyTask(const TensorType& from, const TensorType& to) {
  const TensorType words = AsWords(from);
  return MakeTask(*InternalFold({.op = "max"}, {&words, 1}), {&words, 1},
                  Elementwise(AsWords(to).layout));
}

absl::StatusOr<Update> Update::Assign(Dispatcher& dispatcher, DeviceTensor from,
                                      const DeviceTensor& to) {
  WF_RETURN_IF_ERROR(MakeReadable(dispatcher, from, to));
  if (BytesOf(to) == 0) return Update();
  return Prepare(dispatcher, CopyTask(from, to), {from.memory}, to);
}

absl::StatusOr<Update> Update::Add(Dispatcher& dispatcher, DeviceTensor from,
                                   const DeviceTensor& to) {
  WF_RETURN_IF_ERROR(MakeReadable(dispatcher, from, to));
  if (BytesOf(to) == 0) return Update();
  const std::vector<TensorType> types = {to, from};
  WF_ASSIGN_OR_RETURN(const fold::Fold fold,
                      InternalFold({.op = "sum", .map = "x + y", .out_dtype = to.dtype}, types));
  return Prepare(dispatcher, MakeTask(fold, types, Elementwise(to.layout)),
                 {to.memory, from.memory}, to);
}

absl::StatusOr<Update> Update::Prepare(Dispatcher& dispatcher, Task task,
                                       std::vector<Memory> inputs, const DeviceTensor& to) {
  PlannedTask planned = to.device()->compiler().PlanTask(std::move(task));
  WF_ASSIGN_OR_RETURN(ReadyTask ready, dispatcher.Prepare(*to.device(), planned));
  Update update;
  update.task_.emplace(std::move(planned), std::move(ready));
  update.inputs_ = std::move(inputs);
  update.output_ = to.memory;
  return update;
}

absl::Status Update::Launch(Dispatcher& dispatcher) && {
  if (!task_) return absl::OkStatus();
  return dispatcher.Launch(task_->first, std::move(task_->second), inputs_, {&output_, 1});
}

absl::Status CopyTensor(Dispatcher& dispatcher, const DeviceTensor& from, const DeviceTensor& to) {
  if (IsDense(from.layout)) return dispatcher.Copy(from.elements(), to.elements());
  WF_ASSIGN_OR_RETURN(Update update, Update::Assign(dispatcher, from, to));
  return std::move(update).Launch(dispatcher);
}

}  // namespace warpfold
