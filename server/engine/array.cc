#include "server/engine/array.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "common/status.h"

namespace warpfold {
namespace {

// Between pieces, a stop is noticed and other calls get the stream.
constexpr int64_t kPieceBytes = int64_t{64} << 20;
constexpr int64_t kRelayBytes = int64_t{8} << 20;

std::span<std::byte> HostBytes(Place place, int64_t bytes) {
  return {std::bit_cast<std::byte*>(place.address), static_cast<size_t>(bytes)};
}

// At most one device takes part.
absl::Status MovePiece(Place from, Place to, int64_t bytes, const std::stop_token& stop) {
  Station* const station = from.station != nullptr ? from.station : to.station;
  if (station == nullptr) {
    std::ranges::copy(HostBytes(from, bytes), HostBytes(to, bytes).begin());
    return absl::OkStatus();
  }
  Device& device = station->device();
  StreamQueue::Turn turn;
  if (!device.reads_host_memory()) {
    WF_ASSIGN_OR_RETURN(turn, station->queue().Wait(0, stop));
  }
  if (from.station == nullptr) return device.Upload(HostBytes(from, bytes), to.address);
  if (to.station == nullptr) return device.Download(from.address, HostBytes(to, bytes));
  return device.Copy(from.address, to.address, bytes);
}

// From one device to another, by way of the host.
absl::Status Relay(Place from, Place to, int64_t bytes, const std::stop_token& stop) {
  Charge charge(from.station->host().buffers());
  WF_RETURN_IF_ERROR(charge.Resize(std::min(bytes, kRelayBytes)));
  std::vector<std::byte> relay(charge.bytes());
  for (int64_t done = 0; done < bytes; done += kRelayBytes) {
    const int64_t piece = std::min(bytes - done, kRelayBytes);
    WF_RETURN_IF_ERROR(MovePiece(from + done, Place::OnHost(relay.data()), piece, stop));
    WF_RETURN_IF_ERROR(MovePiece(Place::OnHost(relay.data()), to + done, piece, stop));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Move(Place from, Place to, int64_t bytes, const std::stop_token& stop) {
  if (from.station != nullptr && to.station != nullptr && from.station != to.station) {
    return Relay(from, to, bytes, stop);
  }
  for (int64_t done = 0; done < bytes; done += kPieceBytes) {
    if (done > 0 && stop.stop_requested()) return absl::CancelledError("the call ended in a copy");
    WF_RETURN_IF_ERROR(
        MovePiece(from + done, to + done, std::min(bytes - done, kPieceBytes), stop));
  }
  return absl::OkStatus();
}

absl::StatusOr<Array> Array::Allocate(Station& station, Pool pool, DType dtype, Layout layout,
                                      int64_t capacity) {
  Array array = {dtype, std::move(layout)};
  WF_ASSIGN_OR_RETURN(array.block, station.Allocate(pool, std::max(array.bytes(), capacity)));
  array.base = {&station, array.block->buffer->address()};
  return array;
}

absl::StatusOr<Array> Array::View(Layout view, int64_t bytes) const {
  WF_ASSIGN_OR_RETURN(const Footprint footprint, FootprintOf(view));
  if (footprint.end > bytes / SizeOf(dtype)) {
    return Invalid("shape ", ShapeToString(view.shape), " with strides ",
                   ShapeToString(StridesOf(view)), " and offset ", view.offset, " reaches element ",
                   footprint.end - 1, " but there are only ", bytes / SizeOf(dtype),
                   " elements of ", Name(dtype));
  }
  // The strides and the offset of an empty view may be anything.
  if (footprint.end == 0) view = {std::move(view.shape)};
  return Array{dtype, std::move(view), base, block};
}

Array Array::Part(std::span<const int64_t> origin, const Shape& shape) const {
  Array part = *this;
  part.layout.strides = StridesOf(layout);
  const size_t missing = shape.size() - layout.shape.size();
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] == 1) continue;
    part.layout.shape[axis] = shape[missing + axis];
    part.layout.offset += origin[missing + axis] * part.layout.strides[axis];
  }
  return part;
}

int64_t Array::bytes() const {
  return std::reduce(layout.shape.begin(), layout.shape.end(), int64_t{SizeOf(dtype)},
                     std::multiplies());
}

bool Array::dense() const {
  int64_t stride = 1;
  for (size_t axis = layout.strides.size(); axis-- > 0;) {
    if (layout.shape[axis] > 1 && layout.strides[axis] != stride) return false;
    stride *= layout.shape[axis];
  }
  return true;
}

}  // namespace warpfold
