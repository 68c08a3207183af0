// Brief ways to name resident tensors, views of them, and destinations.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/reply.h"
#include "common/request.h"

namespace warpfold {

// The layout of a[index], as in NumPy. `index` is a list such as "::-1, 1:3" of integers, slices,
// None and at most one "...".
absl::StatusOr<Layout> Slice(const Layout& layout, std::string_view index);

// These three carry the tensor's id, so a call is NOT_FOUND once another tensor has taken the name.
// `ResidentView{"name"}` is whatever has the name at the time.

// All of the tensor, in the shape that it has when a call runs.
inline ResidentView View(const TensorInfo& tensor) { return {tensor.name, {}, tensor.id}; }

// Strides and offset count elements; the default is row-major.
inline ResidentView View(const TensorInfo& tensor, Shape shape, std::vector<int64_t> strides = {},
                         int64_t offset = 0) {
  return {tensor.name, Layout{std::move(shape), std::move(strides), offset}, tensor.id};
}

// tensor[index].
absl::StatusOr<ResidentView> Slice(const TensorInfo& tensor, std::string_view index);

// Destinations, for Put and for results. Destination has more fields, such as a time to live.

// A new tensor, which replaces any of that name. The server picks a name if it is empty.
inline Destination StoreAs(std::string name, std::optional<uint64_t> if_version = {}) {
  return {Destination::kStore, {std::move(name)}, if_version};
}

inline Destination WriteTo(ResidentView view, std::optional<uint64_t> if_version = {}) {
  return {Destination::kWrite, std::move(view), if_version};
}

inline Destination AddTo(ResidentView view, std::optional<uint64_t> if_version = {}) {
  return {Destination::kAdd, std::move(view), if_version};
}

inline Destination AppendTo(ResidentView tensor, std::optional<uint64_t> if_version = {}) {
  return {Destination::kAppend, std::move(tensor), if_version};
}

}  // namespace warpfold
