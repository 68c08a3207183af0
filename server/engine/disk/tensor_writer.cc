#include "server/engine/disk/tensor_writer.h"

#include <functional>
#include <string>

#include "common/status.h"
#include "server/plan/plan.h"

namespace warpfold::disk {

absl::StatusOr<std::unique_ptr<TensorWriter>> TensorWriter::Create(StateFolder& folder,
                                                                   const TensorType& type,
                                                                   Budget& buffers) {
  WF_RETURN_IF_ERROR(folder.PrepareToWrite());
  WF_RETURN_IF_ERROR(CheckRoom(folder.root(), BytesOf(type)));
  const int64_t number = folder.NewNumber();
  std::unique_ptr<TensorWriter> writer(new TensorWriter(folder, {number}));
  WF_ASSIGN_OR_RETURN(writer->elements_, FileWriter::Create(ElementsPath(folder.root(), number),
                                                            BytesOf(type), buffers));
  const std::string header = SafetensorsHeader(type);
  WF_RETURN_IF_ERROR(writer->elements_->Write(std::as_bytes(std::span(header))));
  return writer;
}

absl::StatusOr<std::unique_ptr<TensorWriter>> TensorWriter::Extend(StateFolder& folder,
                                                                   const TensorFiles& files,
                                                                   int64_t bytes) {
  WF_RETURN_IF_ERROR(folder.PrepareToWrite());
  WF_RETURN_IF_ERROR(CheckRoom(folder.root(), bytes));
  return std::unique_ptr<TensorWriter>(new TensorWriter(folder, files));
}

TensorWriter::~TensorWriter() {
  if (kept_) return;
  if (start_.elements.bytes == 0) {
    folder_.Abandon(start_.number);
  } else {
    folder_.AbandonRecords(start_);
  }
}

absl::Status TensorWriter::AddRecord(const Layout& view, std::span<const std::byte> elements) {
  const std::string header = RecordHeader(view);
  WF_RETURN_IF_ERROR(AddToLog(std::as_bytes(std::span(header))));
  ++files_.log_records;
  return AddToLog(elements);
}

absl::Status TensorWriter::CopyRecords(const TensorFiles& earlier, const TensorFiles& later,
                                       std::span<std::byte> buffer) {
  if (later.log == earlier.log) return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(FileReader reader, FileReader::Open(LogPath(folder_.root(), later.number),
                                                          later.log, earlier.log));
  files_.log_records += later.log_records - earlier.log_records;
  return reader.ReadRest(buffer, std::bind_front(&TensorWriter::AddToLog, this));
}

absl::Status TensorWriter::AddToLog(std::span<const std::byte> bytes) {
  if (!log_) {
    WF_ASSIGN_OR_RETURN(log_, FileWriter::Open(LogPath(folder_.root(), files_.number), files_.log));
  }
  return log_->Write(bytes);
}

absl::StatusOr<TensorFiles> TensorWriter::Sync() {
  bool made_a_file = false;
  const auto finish = [&](std::optional<FileWriter>& writer, Digest& digest) {
    if (!writer) return absl::OkStatus();
    WF_RETURN_IF_ERROR(writer->Sync());
    made_a_file = made_a_file || digest.bytes == 0;
    digest = writer->digest();
    writer.reset();
    return absl::OkStatus();
  };
  WF_RETURN_IF_ERROR(finish(elements_, files_.elements));
  WF_RETURN_IF_ERROR(finish(log_, files_.log));
  if (made_a_file) WF_RETURN_IF_ERROR(SyncFolder(TensorsFolder(folder_.root())));
  return files_;
}

}  // namespace warpfold::disk
