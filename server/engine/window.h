// Reads a strided view in row-major order, with far less memory than a dense copy of it takes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "server/engine/runner.h"

namespace warpfold {

// A dense copy of one block of the view at a time. For one thread at a time.
class Window {
 public:
  // `view` has elements, and at least one axis. No write may change it during this call. Those that
  // come later are not seen.
  static absl::StatusOr<std::unique_ptr<Window>> Open(Runner runner, Array view);

  // The bytes that a dense copy of the whole view would have from `offset` on.
  absl::Status Read(int64_t offset, std::span<std::byte> into);

 private:
  Window(Runner runner, Array view, int64_t bytes);

  absl::Status SlideTo(int64_t offset);

  Runner runner_;
  Array view_;

  // A block has one position on each axis before `axis_`, a run on that, and all of those after it.
  size_t axis_ = 0;
  int64_t unit_ = 0;  // Bytes for each position on that axis.
  int64_t run_ = 0;

  Array copy_;
  int64_t begin_ = 0;  // The bytes of the view that the copy has now.
  int64_t end_ = 0;
};

}  // namespace warpfold
