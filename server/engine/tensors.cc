#include "server/engine/tensors.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>

#include "common/status.h"
#include "common/text.h"
#include "server/engine/destination.h"
#include "server/engine/intake.h"
#include "server/engine/operand.h"
#include "server/engine/window.h"
#include "server/engine/writes.h"

namespace warpfold {
namespace {

// Claims a whole tensor that is about to be replaced.
absl::StatusOr<Store::Claim> ClaimWhole(Store& store, const ResidentView& tensor,
                                        std::optional<uint64_t> if_version,
                                        const std::stop_token& stop) {
  if (tensor.view) return Invalid("this call acts on a whole tensor, and takes no view");
  WF_ASSIGN_OR_RETURN(Store::Claim claim, store.Acquire({{tensor.name, Use::kReplace}}, stop));
  WF_RETURN_IF_ERROR(claim.Find(tensor).status());
  WF_RETURN_IF_ERROR(claim.CheckVersion(tensor.name, if_version));
  return claim;
}

// Fills in an extent of -1.
absl::StatusOr<Shape> ShapeFor(int64_t elements, const Shape& asked) {
  Shape shape = asked;
  const auto free = std::ranges::find(shape, -1);
  if (free != shape.end()) *free = 1;
  WF_ASSIGN_OR_RETURN(const int64_t given, ElementCount(shape));
  const bool fits = free == shape.end() ? given == elements : given > 0 && elements % given == 0;
  if (!fits)
    return Invalid("shape ", ShapeToString(asked), " cannot hold exactly ", elements, " elements");
  if (free != shape.end()) *free = elements / given;
  return shape;
}

}  // namespace

absl::StatusOr<TensorInfo> PutTensor(Resources& resources, Runner& runner, const Operand& tensor,
                                     const Destination& destination, Inflow& inflow) {
  if (!destination.resident()) return Invalid("destination: give store, write, add or append");
  if (IsOpenEnded(tensor)) return Invalid("tensor: Put needs every extent, to reserve the memory");
  Store::Needs needs;
  AddNeed(tensor, needs);
  WF_RETURN_IF_ERROR(AddNeeds({&destination, 1}, needs));
  WF_ASSIGN_OR_RETURN(Store::Claim claim, resources.store.Acquire(needs, runner.stop()));

  Resolver resolver(resources.regions, nullptr);
  WF_ASSIGN_OR_RETURN(const Array source, Within("tensor", resolver.Resolve(tensor, claim)));
  WF_ASSIGN_OR_RETURN(Station * station, StationOf(destination, claim, resources.stations));
  if (station == nullptr) {
    station = &*std::ranges::max_element(resources.stations, {},
                                         [](const Station& s) { return s.Room(Pool::kResident); });
  }
  WF_ASSIGN_OR_RETURN(const Room room, MakeRoom(destination, claim, resources.stations, *station,
                                                source.dtype, {source.layout.shape}));

  if (IsStreamed(tensor)) {
    // The caller sets the pace, so nobody is made to wait for the upload.
    claim = {};
    Intake intake(runner);
    intake.Gather(0, "the tensor", room.value);
    WF_RETURN_IF_ERROR(intake.Receive(inflow));
    WF_ASSIGN_OR_RETURN(claim, resources.store.Acquire(needs, runner.stop()));
  } else {
    WF_RETURN_IF_ERROR(runner.Copy(source, room.value));
    WF_RETURN_IF_ERROR(resolver.CheckRegions());
  }

  Writes writes(resources, runner, claim);
  WF_ASSIGN_OR_RETURN(const size_t position, writes.Stage(destination, room));
  WF_ASSIGN_OR_RETURN(std::vector<TensorInfo> written, writes.Commit());
  return std::move(written[position]);
}

Outflow OutflowOf(Array array, std::stop_token stop) {
  const int64_t bytes = array.bytes();
  return {bytes, [array = std::move(array), stop = std::move(stop)](int64_t offset,
                                                                    std::span<std::byte> into) {
            return Move(array.first() + offset, Place::OnHost(into.data()), std::ssize(into), stop);
          }};
}

absl::StatusOr<Download> GetTensor(Store& store, Runner runner, const ResidentView& tensor) {
  WF_ASSIGN_OR_RETURN(const Store::Claim claim,
                      store.Acquire({{tensor.name, Use::kRead}}, runner.stop()));
  WF_ASSIGN_OR_RETURN(const Resident* resident, claim.Find(tensor));
  WF_ASSIGN_OR_RETURN(Array view, resident->View(tensor.view));
  Download download = {resident->Describe(), view.layout.shape};
  if (view.dense()) {
    view.block = Pin(std::move(view.block));
    download.elements = OutflowOf(std::move(view), runner.stop());
  } else {
    WF_ASSIGN_OR_RETURN(std::shared_ptr<Window> window, Window::Open(std::move(runner), view));
    download.elements = {view.bytes(), std::bind_front(&Window::Read, std::move(window))};
  }
  return download;
}

absl::Status DropTensor(Store& store, const ResidentView& tensor,
                        std::optional<uint64_t> if_version, const std::stop_token& stop) {
  WF_ASSIGN_OR_RETURN(const Store::Claim claim, ClaimWhole(store, tensor, if_version, stop));
  store.Erase(tensor.name);
  return absl::OkStatus();
}

absl::StatusOr<TensorInfo> ReshapeTensor(Store& store, const ResidentView& tensor,
                                         const Shape& shape, std::optional<uint64_t> if_version,
                                         const std::stop_token& stop) {
  WF_ASSIGN_OR_RETURN(const Store::Claim claim, ClaimWhole(store, tensor, if_version, stop));
  Resident reshaped = *claim.Peek(tensor.name);
  Array& array = reshaped.array;
  const int64_t size = SizeOf(array.dtype);
  WF_ASSIGN_OR_RETURN(array.layout.shape,
                      Within(Quoted(tensor.name), ShapeFor(array.bytes() / size, shape)));

  Shape row = array.layout.shape;
  reshaped.capacity_rows = row.empty() ? 0 : std::exchange(row[0], 1);
  if (const int64_t row_bytes = *ElementCount(row) * size; !row.empty() && row_bytes > 0) {
    reshaped.capacity_rows = array.block->bytes / row_bytes;
  }
  store.Publish({&reshaped, 1});
  return reshaped.Describe();
}

}  // namespace warpfold
