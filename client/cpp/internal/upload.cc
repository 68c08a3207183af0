#include "client/cpp/internal/upload.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "client/cpp/internal/gather.h"

namespace warpfold::internal {

Streamed Upload::Add(int tensor, const TensorView& view) {
  const Shape& shape = view.layout.shape;
  const int64_t size = *ElementCount(shape) * SizeOf(view.dtype);
  const int64_t rows = shape.empty() ? 1 : std::max<int64_t>(shape.front(), 1);
  Add({.tensor = tensor, .view = view, .size = size, .row_bytes = size / rows});
  return {view.dtype, shape};
}

absl::Status Upload::Add(int tensor, const Streamed& type, const Source& source) {
  if (!source) return Invalid("the source is an empty function");
  Shape row = type.shape;
  const int64_t rows = row.empty() ? 1 : std::exchange(row.front(), 1);
  if (rows != kUnknownExtent) WF_RETURN_IF_ERROR(ElementCount(type.shape).status());
  WF_ASSIGN_OR_RETURN(const int64_t row_elements, ElementCount(row));
  Feed feed = {.tensor = tensor, .source = &source, .row_bytes = row_elements * SizeOf(type.dtype)};
  if (rows != kUnknownExtent) feed.size = rows * feed.row_bytes;
  Add(std::move(feed));
  return absl::OkStatus();
}

void Upload::Add(Feed feed) {
  std::optional<int64_t>& total = progress_.total_bytes;
  if (total && (!feed.size || __builtin_add_overflow(*total, *feed.size, &*total))) total.reset();
  feeds_.push_back(std::move(feed));
}

Task<absl::Status> Upload::Send(Stream& stream, int field, int64_t chunk_bytes,
                                std::span<const int> send_first) {
  if (chunk_bytes <= 0) co_return Malformed("chunk_bytes is not positive");
  chunk_bytes = std::min(chunk_bytes, 2 * kChunkBytes);

  std::vector<Feed*> open;
  for (Feed& feed : feeds_) {
    if (std::ranges::find(send_first, feed.tensor) == send_first.end()) {
      open.push_back(&feed);
      continue;
    }
    while (feed.sent != feed.size) {
      WF_CO_RETURN_IF_ERROR(co_await SendChunk(stream, field, chunk_bytes, feed));
    }
  }

  // Without every size there are no shares, but then the tensors have the same rows.
  const bool by_rows = std::ranges::any_of(open, [](const Feed* feed) { return !feed->size; });
  const auto share = [by_rows](const Feed* feed) {
    const int64_t whole = by_rows ? feed->row_bytes : *feed->size;
    return static_cast<double>(feed->sent) / static_cast<double>(std::max<int64_t>(whole, 1));
  };
  while (true) {
    std::erase_if(open, [](const Feed* feed) { return feed->sent == feed->size; });
    if (open.empty()) co_return absl::OkStatus();
    Feed& furthest_behind = **std::ranges::min_element(open, {}, share);
    WF_CO_RETURN_IF_ERROR(co_await SendChunk(stream, field, chunk_bytes, furthest_behind));
  }
}

Task<absl::Status> Upload::SendChunk(Stream& stream, int field, int64_t chunk_bytes, Feed& feed) {
  WF_CO_RETURN_IF_ERROR(stream.call().Check(stream.server()));
  const int64_t size = feed.size ? std::min(chunk_bytes, *feed.size - feed.sent) : chunk_bytes;
  std::span<const std::byte> bytes;
  std::shared_ptr<std::byte[]> buffer;
  if (feed.source != nullptr) {
    buffer = std::make_shared_for_overwrite<std::byte[]>(size);
    WF_CO_ASSIGN_OR_RETURN(const size_t read,
                           ReadSource(stream, feed, std::span(buffer.get(), size)));
    if (read == 0) co_return absl::OkStatus();
    bytes = std::span(buffer.get(), read);
  } else if (const int64_t element = SizeOf(feed.view.dtype); IsDense(feed.view.layout)) {
    bytes = feed.view.bytes.subspan(feed.view.layout.offset * element + feed.sent, size);
  } else {
    const int64_t whole = std::max(size - size % element, element);
    buffer = std::make_shared_for_overwrite<std::byte[]>(whole);
    Gather(feed.view, feed.sent / element, std::span(buffer.get(), whole));
    bytes = std::span(buffer.get(), whole);
  }
  WF_CO_RETURN_IF_ERROR(co_await stream.WriteChunk(field, feed.tensor, bytes, std::move(buffer)));
  feed.sent += std::ssize(bytes);
  progress_.bytes += std::ssize(bytes);
  stream.call().Report(progress_);
  co_return absl::OkStatus();
}

absl::StatusOr<size_t> Upload::ReadSource(Stream& stream, Feed& feed, std::span<std::byte> buffer) {
  stream.call().Commit();
  size_t filled = 0;
  while (filled < buffer.size()) {
    WF_ASSIGN_OR_RETURN(const size_t read, (*feed.source)(buffer.subspan(filled)));
    if (read > buffer.size() - filled) {
      return Invalid("a source says that it put ", read, " bytes in a buffer of ",
                     buffer.size() - filled);
    }
    if (read == 0) {
      const int64_t end = feed.sent + static_cast<int64_t>(filled);
      if (feed.size) return Invalid("a source ended after ", end, " of its ", *feed.size, " bytes");
      feed.size = end;
      break;
    }
    filled += read;
    WF_RETURN_IF_ERROR(stream.call().Check(stream.server()));
  }
  return filled;
}

}  // namespace warpfold::internal
