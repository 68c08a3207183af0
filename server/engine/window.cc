#include "server/engine/window.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/status.h"

namespace warpfold {
namespace {

// Wide enough that a block of a transposed view still uses whole cache lines.
constexpr int64_t kWidestBytes = int64_t{64} << 20;

}  // namespace

absl::StatusOr<std::unique_ptr<Window>> Window::Open(Runner runner, Array view) {
  Station& station = *view.base.station;
  const int64_t size = SizeOf(view.dtype);
  const int64_t bytes = std::clamp(station.Room(Pool::kWorking) / 4, size, kWidestBytes);
  std::unique_ptr<Window> window(new Window(std::move(runner), std::move(view), bytes));
  WF_ASSIGN_OR_RETURN(window->copy_, Array::Allocate(station, Pool::kWorking, window->view_.dtype,
                                                     {{window->run_ * window->unit_ / size}}));
  WF_RETURN_IF_ERROR(window->SlideTo(0));

  // If the first block is all there is, writers need not copy the tensor.
  std::shared_ptr<Block>& block = window->view_.block;
  block = window->end_ == window->view_.bytes() ? nullptr : Pin(std::move(block));
  return window;
}

Window::Window(Runner runner, Array view, int64_t bytes)
    : runner_(std::move(runner)), view_(std::move(view)) {
  const Shape& shape = view_.layout.shape;
  unit_ = view_.bytes() / shape[0];
  while (unit_ > bytes) unit_ /= shape[++axis_];
  run_ = std::min(bytes / unit_, shape[axis_]);
}

absl::Status Window::Read(int64_t offset, std::span<std::byte> into) {
  while (!into.empty()) {
    if (offset < begin_ || offset >= end_) WF_RETURN_IF_ERROR(SlideTo(offset));
    const int64_t bytes = std::min(std::ssize(into), end_ - offset);
    WF_RETURN_IF_ERROR(
        Move(copy_.base + (offset - begin_), Place::OnHost(into.data()), bytes, runner_.stop()));
    offset += bytes;
    into = into.subspan(bytes);
  }
  return absl::OkStatus();
}

absl::Status Window::SlideTo(int64_t offset) {
  Shape shape = view_.layout.shape;
  std::vector<int64_t> origin(shape.size());
  int64_t position = offset / unit_;
  begin_ = end_ = position * unit_;
  for (size_t axis = axis_ + 1; axis-- > 0;) {
    origin[axis] = position % shape[axis];
    position /= shape[axis];
    shape[axis] = axis == axis_ ? std::min(run_, shape[axis] - origin[axis]) : 1;
  }
  copy_.layout = {shape};
  WF_RETURN_IF_ERROR(runner_.Copy(view_.Part(origin, shape), copy_));
  end_ += copy_.bytes();
  return absl::OkStatus();
}

}  // namespace warpfold
