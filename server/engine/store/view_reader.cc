#include "server/engine/store/view_reader.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "common/status.h"

namespace warpfold {
namespace {

// Wide enough that a block of a transposed view still uses whole cache lines.
constexpr int64_t kWidestBlockBytes = int64_t{64} << 20;

absl::Status ReadDense(const std::shared_ptr<Dispatcher>& dispatcher, const Memory& memory,
                       int64_t offset, std::span<std::byte> into) {
  const int64_t bytes = std::ssize(into);
  WF_RETURN_IF_ERROR(
      dispatcher->Copy(memory.Slice(offset, bytes), Memory::OnHost(into.data(), bytes)));
  return dispatcher->Wait();
}

// Holds a dense copy of one block of a strided view at a time. A block has one position on each
// axis before `axis_`, a run of positions on that axis, and every position on those after it.
class StridedReader {
 public:
  StridedReader(std::shared_ptr<Dispatcher> dispatcher, DeviceTensor view)
      : dispatcher_(std::move(dispatcher)), view_(std::move(view)) {}

  absl::Status Open() {
    ManagedDevice& device = *view_.device();
    const Shape& shape = view_.layout.shape;
    const int64_t most = std::clamp<int64_t>(device.budget(Pool::kWorking).room() / 4,
                                             SizeOf(view_.dtype), kWidestBlockBytes);
    position_bytes_ = BytesOf(view_) / shape[0];
    while (position_bytes_ > most) position_bytes_ /= shape[++axis_];
    run_ = std::min(most / position_bytes_, shape[axis_]);
    WF_ASSIGN_OR_RETURN(block_, device.Allocate(Pool::kWorking, run_ * position_bytes_));
    WF_RETURN_IF_ERROR(CopyBlockAt(0));

    // If the first block is all there is, the tensor is not needed again.
    view_.memory = end_ == BytesOf(view_) ? Memory() : Pin(std::move(view_.memory));
    return dispatcher_->Wait();
  }

  absl::Status Read(int64_t offset, std::span<std::byte> into) {
    while (!into.empty()) {
      if (offset < begin_ || offset >= end_) WF_RETURN_IF_ERROR(CopyBlockAt(offset));
      const int64_t bytes = std::min(std::ssize(into), end_ - offset);
      WF_RETURN_IF_ERROR(ReadDense(dispatcher_, block_, offset - begin_, into.first(bytes)));
      offset += bytes;
      into = into.subspan(bytes);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status CopyBlockAt(int64_t offset) {
    Shape shape = view_.layout.shape;
    std::vector<int64_t> origin(shape.size());
    int64_t position = offset / position_bytes_;
    begin_ = end_ = position * position_bytes_;
    for (size_t axis = axis_ + 1; axis-- > 0;) {
      origin[axis] = position % shape[axis];
      position /= shape[axis];
      shape[axis] = axis == axis_ ? std::min(run_, shape[axis] - origin[axis]) : 1;
    }
    const DeviceTensor from = {{view_.dtype, BlockOf(view_.layout, origin, shape)}, view_.memory};
    WF_RETURN_IF_ERROR(CopyTensor(*dispatcher_, from, {{view_.dtype, {shape}}, block_}));
    end_ += BytesOf(from);
    return absl::OkStatus();
  }

  const std::shared_ptr<Dispatcher> dispatcher_;
  DeviceTensor view_;
  size_t axis_ = 0;
  int64_t position_bytes_ = 0;  // For each position on that axis.
  int64_t run_ = 0;
  Memory block_;
  int64_t begin_ = 0;  // The bytes of the view that the block holds now.
  int64_t end_ = 0;
};

}  // namespace

absl::StatusOr<TensorReader> ReadLater(std::shared_ptr<Dispatcher> dispatcher, DeviceTensor view) {
  const int64_t bytes = BytesOf(view);
  if (bytes == 0 || IsDense(view.layout)) {
    return TensorReader{bytes, std::bind_front(ReadDense, dispatcher, Pin(view.elements()))};
  }
  const auto reader = std::make_shared<StridedReader>(std::move(dispatcher), std::move(view));
  WF_RETURN_IF_ERROR(reader->Open());
  return TensorReader{bytes, std::bind_front(&StridedReader::Read, reader)};
}

}  // namespace warpfold
