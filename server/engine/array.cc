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

constexpr int64_t kRelayBytes = int64_t{8} << 20;

std::span<std::byte> HostBytes(Place place, int64_t bytes) {
  return {std::bit_cast<std::byte*>(place.address), static_cast<size_t>(bytes)};
}

}  // namespace

absl::Status Move(Place from, Place to, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  if (from.station == nullptr && to.station == nullptr) {
    std::ranges::copy(HostBytes(from, bytes), HostBytes(to, bytes).begin());
    return absl::OkStatus();
  }
  if (from.station == nullptr)
    return to.station->device().Upload(HostBytes(from, bytes), to.address);
  Device& source = from.station->device();
  if (to.station == nullptr) return source.Download(from.address, HostBytes(to, bytes));
  if (to.station == from.station) return source.Copy(from.address, to.address, bytes);

  std::vector<std::byte> relay(std::min(bytes, kRelayBytes));
  for (int64_t done = 0; done < bytes; done += kRelayBytes) {
    const int64_t piece = std::min(bytes - done, kRelayBytes);
    WF_RETURN_IF_ERROR(Move(from + done, Place::OnHost(relay.data()), piece));
    WF_RETURN_IF_ERROR(Move(Place::OnHost(relay.data()), to + done, piece));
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
