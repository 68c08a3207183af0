// Bytes that enter or leave the engine piece by piece.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "common/reply.h"

namespace warpfold {

struct Chunk {
  int tensor = 0;  // An input's position, or kMaxInputs plus a state's.
  std::span<const std::byte> bytes;
  bool more_at_hand = false;  // Whether the next chunk can be had without waiting for the caller.
};

// The caller's end of a call with streamed tensors. The engine uses it from the calling thread, and
// not at all if nothing is streamed. An error from either function ends the call with that error.
class ChunkSource {
 public:
  virtual ~ChunkSource() = default;

  // Tells the caller to start. The tensors in `send_first` are needed whole before the others.
  virtual absl::Status Accept(std::span<const int> send_first) = 0;

  // Waits for a chunk, whose bytes stay valid until the next call. Gives nothing only when the
  // caller has said that the data is complete: a stream that merely ends is an error.
  virtual absl::StatusOr<std::optional<Chunk>> Next() = 0;
};

// A dense tensor on a device, to be read at the caller's pace by one thread at a time. No write
// changes it. It must not outlive the engine.
struct TensorReader {
  int64_t bytes = 0;
  std::function<absl::Status(int64_t offset, std::span<std::byte> into)> read;
};

struct Download {
  TensorInfo info;
  Shape shape;  // Of the view.
  TensorReader elements;
};

}  // namespace warpfold
