#include "server/engine/store/tensor_calls.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "common/status.h"
#include "common/text.h"
#include "server/engine/planning/block_cut.h"
#include "server/engine/store/destination.h"
#include "server/engine/store/operand.h"
#include "server/engine/store/transaction.h"
#include "server/engine/store/view_reader.h"
#include "server/engine/streaming/receiver.h"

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

absl::StatusOr<TensorInfo> PutTensor(Store& store, const Regions& regions, ManagedDevices& devices,
                                     Dispatcher& dispatcher, const Operand& tensor,
                                     const Destination& destination, ChunkSource& source) {
  if (!destination.resident()) return Invalid("destination: give store, write, add or append");
  if (IsOpenEnded(tensor)) return Invalid("tensor: Put needs every extent, to reserve the memory");
  Store::Needs needs;
  AddNeed(tensor, needs);
  WF_RETURN_IF_ERROR(AddNeeds({&destination, 1}, needs));
  WF_ASSIGN_OR_RETURN(Store::Claim claim, store.Acquire(needs, dispatcher.stop()));

  OperandResolver resolver(regions, nullptr);
  WF_ASSIGN_OR_RETURN(const DeviceTensor given, Within("tensor", resolver.Resolve(tensor, claim)));
  WF_ASSIGN_OR_RETURN(ManagedDevice * device, DeviceFor(destination, claim, devices));
  if (device == nullptr) {
    device = &*std::ranges::max_element(
        devices, {}, [](ManagedDevice& d) { return d.budget(Pool::kResident).room(); });
  }
  WF_ASSIGN_OR_RETURN(const Placement placement, PlaceValue(destination, claim, devices, *device,
                                                            {given.dtype, {given.layout.shape}}));

  std::unique_ptr<SavingSource> saving;
  if (IsStreamed(tensor)) {
    // The caller decides how long an upload takes, so other calls must not wait for its claim.
    claim = Store::Claim(store);
    if (destination.persist) {
      WF_ASSIGN_OR_RETURN(saving,
                          store.context().persistence->SaveWhileReceiving(placement.value, source));
    }
    Receiver receiver(dispatcher);
    receiver.Gather(0, "the tensor", placement.value.elements());
    WF_RETURN_IF_ERROR(receiver.Receive(saving ? *saving : source));
    WF_ASSIGN_OR_RETURN(claim, store.Acquire(needs, dispatcher.stop()));
  } else {
    WF_RETURN_IF_ERROR(CopyTensor(dispatcher, given, placement.value));
    WF_RETURN_IF_ERROR(resolver.CheckRegions());
  }

  Transaction transaction(claim, dispatcher);
  WF_ASSIGN_OR_RETURN(const size_t position,
                      transaction.Stage(destination, placement, saving.get()));
  WF_ASSIGN_OR_RETURN(std::vector<TensorInfo> written, transaction.Commit());
  return std::move(written[position]);
}

absl::StatusOr<Download> GetTensor(Store& store, std::shared_ptr<Dispatcher> dispatcher,
                                   const ResidentView& tensor) {
  WF_ASSIGN_OR_RETURN(const Store::Claim claim,
                      store.Acquire({{tensor.name, Use::kRead}}, dispatcher->stop()));
  WF_ASSIGN_OR_RETURN(const ResidentTensor* resident, claim.Find(tensor));
  WF_ASSIGN_OR_RETURN(DeviceTensor view, resident->View(tensor.view));
  Download download = {resident->Describe(), view.layout.shape};
  WF_ASSIGN_OR_RETURN(download.elements, ReadLater(std::move(dispatcher), std::move(view)));
  return download;
}

absl::Status DropTensor(Store& store, const ResidentView& tensor,
                        std::optional<uint64_t> if_version, const std::stop_token& stop) {
  WF_ASSIGN_OR_RETURN(const Store::Claim claim, ClaimWhole(store, tensor, if_version, stop));
  if (claim.Peek(tensor.name)->persistent) {
    WF_RETURN_IF_ERROR(store.context().persistence->Erase(store, tensor.name));
  }
  store.Erase(tensor.name);
  return absl::OkStatus();
}

absl::StatusOr<TensorInfo> ReshapeTensor(Store& store, Dispatcher& dispatcher,
                                         const ResidentView& tensor, const Shape& shape,
                                         std::optional<uint64_t> if_version) {
  WF_ASSIGN_OR_RETURN(const Store::Claim claim,
                      ClaimWhole(store, tensor, if_version, dispatcher.stop()));
  ResidentTensor reshaped = *claim.Peek(tensor.name);
  DeviceTensor& data = reshaped.data;
  const int64_t size = SizeOf(data.dtype);
  WF_ASSIGN_OR_RETURN(data.layout.shape,
                      Within(Quoted(tensor.name), ShapeFor(BytesOf(data) / size, shape)));

  Shape row = data.layout.shape;
  reshaped.capacity_rows = row.empty() ? 0 : std::exchange(row[0], 1);
  if (const int64_t row_bytes = *ElementCount(row) * size; !row.empty() && row_bytes > 0) {
    reshaped.capacity_rows = data.memory.bytes / row_bytes;
  }
  Transaction transaction(claim, dispatcher);
  transaction.Stage(std::move(reshaped));
  WF_ASSIGN_OR_RETURN(std::vector<TensorInfo> written, transaction.Commit());
  return std::move(written.front());
}

}  // namespace warpfold
