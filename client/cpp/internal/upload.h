// Sending the chunks of a call's streamed tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/internal/task.h"
#include "client/cpp/internal/transport.h"
#include "client/cpp/options.h"

namespace warpfold::internal {

// The tensors that one attempt streams. It holds one chunk at a time, or none of a dense view.
class Upload {
 public:
  // `tensor` is the tensor's number, as in Chunk. The view must have passed CheckBounds. Its bytes,
  // and the source, must outlive the stream. The first gives what stands for the view in a request.
  Streamed Add(int tensor, const TensorView& view);
  absl::Status Add(int tensor, const Streamed& type, const Source& source);

  bool empty() const { return feeds_.empty(); }

  // Sends the tensors in `send_first` whole, and then the others in step. `field` is the number of
  // the messages' Chunk field.
  Task<absl::Status> Send(Stream& stream, int field, int64_t chunk_bytes,
                          std::span<const int> send_first);

 private:
  struct Feed {
    int tensor = 0;
    const Source* source = nullptr;
    TensorView view;              // If there is no source.
    std::optional<int64_t> size;  // In bytes. Absent until a source of unknown extent has ended.
    int64_t row_bytes = 0;
    int64_t sent = 0;
  };

  void Add(Feed feed);
  Task<absl::Status> SendChunk(Stream& stream, int field, int64_t chunk_bytes, Feed& feed);

  // Fills `buffer`, unless the source ends first.
  absl::StatusOr<size_t> ReadSource(Stream& stream, Feed& feed, std::span<std::byte> buffer);

  std::vector<Feed> feeds_;
  Progress progress_ = {.total_bytes = 0};
};

}  // namespace warpfold::internal
