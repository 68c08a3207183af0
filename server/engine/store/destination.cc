#include "server/engine/store/destination.h"

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "common/reason.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold {
namespace {

constexpr double kLongestLife = 3e9;  // Seconds. The clock counts nanoseconds in 64 bits.

absl::Status CheckFields(const Destination& destination) {
  const auto& [name, view, id] = destination.target;
  if (!destination.resident()) {
    return destination.if_version ? Invalid("if_version needs a resident tensor to write to")
                                  : absl::OkStatus();
  }
  if (destination.kind != Destination::kStore || !name.empty()) {
    WF_RETURN_IF_ERROR(CheckTensorName(name));
  }
  if (view && destination.kind != Destination::kWrite && destination.kind != Destination::kAdd) {
    return Invalid("only write and add take a view");
  }
  if (destination.persist && destination.kind != Destination::kStore) {
    return Invalid("only store takes persist; a tensor that was stored with it stays persistent");
  }
  if (destination.capacity_rows < 0) {
    return Invalid("capacity_rows is ", destination.capacity_rows, "; it must not be negative");
  }
  return CheckTimeToLive(destination.ttl_seconds);
}

// Exact for every view that slicing, transposing and reshaping can make. It also refuses strides
// that interleave without meeting, such as (2, 3), which would take a search to prove safe.
bool MayOverlap(const Layout& layout) {
  const std::vector<int64_t> strides = StridesOf(layout);
  std::vector<std::pair<int64_t, int64_t>> steps;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (layout.shape[axis] > 1) steps.emplace_back(std::abs(strides[axis]), layout.shape[axis]);
  }
  std::ranges::sort(steps);
  int64_t reach = 0;
  for (const auto& [stride, extent] : steps) {
    if (stride <= reach) return true;
    reach += stride * (extent - 1);
  }
  return false;
}

absl::StatusOr<DeviceTensor> ViewToWrite(const ResidentTensor& target,
                                         const std::optional<Layout>& layout, const Shape& shape) {
  WF_ASSIGN_OR_RETURN(DeviceTensor view, target.View(layout));
  if (MayOverlap(view.layout)) {
    return Invalid("the view of ", Quoted(target.name), " with shape ",
                   ShapeToString(view.layout.shape), " and strides ",
                   ShapeToString(view.layout.strides), " overlaps itself");
  }
  if (const auto both = Broadcast(shape, view.layout.shape);
      !both.ok() || *both != view.layout.shape) {
    return Invalid("shape ", ShapeToString(shape), " does not broadcast to shape ",
                   ShapeToString(view.layout.shape), " in ", Quoted(target.name));
  }
  return view;
}

absl::StatusOr<DeviceTensor> RowsToAppend(const ResidentTensor& target, Shape rows) {
  const Shape& present = target.data.layout.shape;
  if (present.empty()) return Invalid(Quoted(target.name), " is a scalar, and has no rows");
  const Shape given = rows;
  if (rows.size() + 1 == present.size()) rows.insert(rows.begin(), 1);
  if (rows.empty() ||
      !std::ranges::equal(std::span(rows).subspan(1), std::span(present).subspan(1))) {
    return Invalid("shape ", ShapeToString(given), " is neither a row nor rows of ",
                   Quoted(target.name), ", which has shape ", ShapeToString(present));
  }
  if (rows[0] > target.capacity_rows - present[0]) {
    return Failure(Reason::kMemoryLimit, Quoted(target.name), " has ", present[0], " rows, and ",
                   rows[0], " more would pass the capacity_rows of ", target.capacity_rows,
                   " that it was stored with");
  }
  DeviceTensor tail = target.data;
  tail.layout = {std::move(rows), {}, BytesOf(target.data) / SizeOf(tail.dtype)};
  return tail;
}

absl::StatusOr<int64_t> CapacityBytes(int64_t rows, DType dtype, Shape shape) {
  if (rows == 0) return 0;
  if (shape.empty()) return Invalid("capacity_rows is ", rows, " but a scalar has no rows");
  shape[0] = rows;
  WF_ASSIGN_OR_RETURN(const int64_t elements, Within("capacity_rows", ElementCount(shape)));
  return elements * SizeOf(dtype);
}

}  // namespace

absl::Status AddNeeds(std::span<const Destination> destinations, Store::Needs& needs) {
  for (const Destination& destination : destinations) {
    WF_RETURN_IF_ERROR(CheckFields(destination));
    const std::string& name = destination.target.name;
    if (!destination.resident() || name.empty()) continue;

    const auto same_name = [&](const Destination& d) { return d.target.name == name; };
    if (destination.kind == Destination::kStore &&
        std::ranges::count_if(destinations, same_name) > 1) {
      return Invalid(Quoted(name), " is stored, so nothing else in the request may go to it");
    }
    const bool in_place =
        destination.kind == Destination::kWrite || destination.kind == Destination::kAdd;
    needs[name] = std::max(needs[name], in_place ? Use::kMutate : Use::kReplace);
  }
  return absl::OkStatus();
}

absl::Status CheckTimeToLive(std::optional<double> seconds) {
  if (!seconds || (*seconds > 0 && *seconds <= kLongestLife)) return absl::OkStatus();
  return Invalid("ttl_seconds is ", *seconds, "; it must be above 0 and at most ", kLongestLife,
                 ", or absent");
}

absl::Status CheckCanPersist(bool persist, const Store& store) {
  if (!persist || store.context().persistence != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError("persist needs a server that was started with --state-dir");
}

absl::StatusOr<const ResidentTensor*> TargetOf(const Destination& destination,
                                               const Store::Claim& claim) {
  WF_RETURN_IF_ERROR(CheckCanPersist(destination.persist, claim.store()));
  const ResidentTensor* target = nullptr;
  if (destination.resident() && destination.kind != Destination::kStore) {
    WF_ASSIGN_OR_RETURN(target, claim.Find(destination.target));
  }
  WF_RETURN_IF_ERROR(claim.CheckVersion(destination.target.name, destination.if_version));
  return target;
}

absl::StatusOr<DeviceTensor> TargetElements(const Destination& destination,
                                            const ResidentTensor& target, DType dtype,
                                            const Shape& shape) {
  if (dtype != target.data.dtype) {
    return Invalid(Quoted(target.name), " holds ", Name(target.data.dtype), ", not ", Name(dtype));
  }
  if (destination.kind == Destination::kAdd && IsFloat8(dtype)) {
    return Invalid("nothing can be added to ", Name(dtype), ", which is for inputs only");
  }
  return destination.kind == Destination::kAppend
             ? RowsToAppend(target, shape)
             : ViewToWrite(target, destination.target.view, shape);
}

absl::StatusOr<ManagedDevice*> DeviceFor(const Destination& destination, const Store::Claim& claim,
                                         ManagedDevices& devices) {
  WF_ASSIGN_OR_RETURN(const ResidentTensor* target, TargetOf(destination, claim));
  if (target != nullptr) return target->data.device();
  return destination.device.empty() ? nullptr : FindDevice(devices, destination.device);
}

absl::StatusOr<Placement> PlaceValue(const Destination& destination, const Store::Claim& claim,
                                     ManagedDevices& devices, ManagedDevice& device,
                                     const TensorType& type) {
  const auto& [dtype, layout] = type;
  WF_ASSIGN_OR_RETURN(const ResidentTensor* target, TargetOf(destination, claim));
  if (target != nullptr)
    WF_RETURN_IF_ERROR(TargetElements(destination, *target, dtype, layout.shape).status());

  Placement placement;
  if (destination.kind == Destination::kStore) {
    WF_ASSIGN_OR_RETURN(ManagedDevice * asked, DeviceFor(destination, claim, devices));
    WF_ASSIGN_OR_RETURN(const int64_t capacity,
                        CapacityBytes(destination.capacity_rows, dtype, layout.shape));
    WF_ASSIGN_OR_RETURN(
        DeviceTensor stored,
        claim.store().quota().Allocate(asked != nullptr ? *asked : device, type, capacity));
    if (stored.device() == &device) return Placement{std::move(stored)};
    placement.home = std::move(stored);
  }
  WF_ASSIGN_OR_RETURN(placement.value, DeviceTensor::Allocate(device, Pool::kWorking, type));
  return placement;
}

}  // namespace warpfold
