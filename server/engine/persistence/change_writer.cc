#include "server/engine/persistence/change_writer.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "common/status.h"
#include "server/engine/store/store.h"
#include "server/engine/store/view_reader.h"

namespace warpfold {
namespace {

using Writer = std::unique_ptr<disk::TensorWriter>;

struct WritingSource final : SavingSource {
  WritingSource(Writer writer, ChunkSource& source,
                std::function<absl::Status(const absl::Status&)> report)
      : writer(std::move(writer)), source(source), report(std::move(report)) {}

  absl::Status Accept(std::span<const int> send_first) override {
    return source.Accept(send_first);
  }

  // A chunk that does not belong ends the call, and its file is then taken back.
  absl::StatusOr<std::optional<Chunk>> Next() override {
    WF_ASSIGN_OR_RETURN(const std::optional<Chunk> chunk, source.Next());
    const absl::Status written = chunk ? writer->AddElements(chunk->bytes) : absl::OkStatus();
    if (!written.ok()) return report(written);
    return chunk;
  }

  Writer writer;
  ChunkSource& source;
  const std::function<absl::Status(const absl::Status&)> report;
};

// Calls visit(bytes) for the elements of `view`, in row-major order and a bufferful at a time.
template <typename Visit>
absl::Status ReadView(Dispatcher& dispatcher, const DeviceTensor& view, std::span<std::byte> buffer,
                      Visit visit) {
  // The reader ends here, so it need not own the dispatcher.
  WF_ASSIGN_OR_RETURN(const TensorReader reader,
                      ReadLater({std::shared_ptr<void>(), &dispatcher}, view));
  for (int64_t done = 0; done < reader.bytes; done += std::ssize(buffer)) {
    if (dispatcher.stop().stop_requested())
      return absl::CancelledError("the call ended before it wrote");
    const std::span piece = buffer.first(std::min(std::ssize(buffer), reader.bytes - done));
    WF_RETURN_IF_ERROR(reader.read(done, piece));
    WF_RETURN_IF_ERROR(visit(piece));
  }
  return absl::OkStatus();
}

// Halves the view until each part fits in a record.
absl::Status WriteRecords(disk::TensorWriter& writer, const DeviceTensor& view,
                          Dispatcher& dispatcher, std::span<std::byte> buffer) {
  if (BytesOf(view) <= disk::kRecordBytes) {
    return ReadView(dispatcher, view, buffer,
                    [&](auto bytes) { return writer.AddRecord(view.layout, bytes); });
  }
  Shape shape = view.layout.shape;
  const size_t axis = std::ranges::find_if(shape, [](int64_t n) { return n > 1; }) - shape.begin();
  const int64_t extent = shape[axis];
  std::vector<int64_t> origin(shape.size());
  for (const int64_t part : {extent / 2, extent - extent / 2}) {
    shape[axis] = part;
    const DeviceTensor half = {{view.dtype, BlockOf(view.layout, origin, shape)}, view.memory};
    WF_RETURN_IF_ERROR(WriteRecords(writer, half, dispatcher, buffer));
    origin[axis] += part;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Writer> WriteChange(disk::StateFolder& folder, const Change& change,
                                   Dispatcher& dispatcher) {
  if (change.source != nullptr)
    return std::move(static_cast<WritingSource&>(*change.source).writer);

  const DeviceTensor& data = change.tensor->data;
  int64_t logged = 0;
  for (const Layout& view : change.written) logged += BytesOf(TensorType{data.dtype, view});
  // A large write in the log would soon be written again, by a compaction.
  const bool whole = change.whole || logged > std::max(BytesOf(data) / 2, disk::kRecordBytes);
  WF_ASSIGN_OR_RETURN(
      const Memory buffer,
      data.device()->host().Allocate(std::min(whole ? BytesOf(data) : logged, disk::kRecordBytes)));
  if (whole) {
    WF_ASSIGN_OR_RETURN(Writer writer,
                        disk::TensorWriter::Create(folder, data, data.device()->host().buffers()));
    WF_RETURN_IF_ERROR(ReadView(dispatcher, data, buffer.As(),
                                [&](auto bytes) { return writer->AddElements(bytes); }));
    return writer;
  }
  WF_ASSIGN_OR_RETURN(Writer writer,
                      disk::TensorWriter::Extend(folder, *change.tensor->files, logged));
  for (const Layout& view : change.written) {
    WF_RETURN_IF_ERROR(
        WriteRecords(*writer, {{data.dtype, view}, data.memory}, dispatcher, buffer.As()));
  }
  return writer;
}

std::unique_ptr<SavingSource> SavingSourceFor(
    Writer writer, ChunkSource& source, std::function<absl::Status(const absl::Status&)> report) {
  return std::make_unique<WritingSource>(std::move(writer), source, std::move(report));
}

}  // namespace warpfold
