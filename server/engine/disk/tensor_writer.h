// Writes one tensor's part of a change.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "server/engine/disk/file_writer.h"
#include "server/engine/disk/state_folder.h"

namespace warpfold::disk {

// What it wrote is taken back when it is destroyed, unless it is kept. For one thread at a time.
class TensorWriter {
 public:
  // Starts new files for a dense tensor, all of whose elements must follow. `buffers` is as in
  // FileWriter.
  static absl::StatusOr<std::unique_ptr<TensorWriter>> Create(StateFolder& folder,
                                                              const TensorType& type,
                                                              Budget& buffers);

  // For adding records that take about `bytes` to the log of a tensor that has its files.
  static absl::StatusOr<std::unique_ptr<TensorWriter>> Extend(StateFolder& folder,
                                                              const TensorFiles& files,
                                                              int64_t bytes);
  TensorWriter(const TensorWriter&) = delete;
  ~TensorWriter();

  absl::Status AddElements(std::span<const std::byte> bytes) { return elements_->Write(bytes); }

  // `elements` take no more than kRecordBytes.
  absl::Status AddRecord(const Layout& view, std::span<const std::byte> elements);

  // Adds the records that another log has gained between those two states.
  absl::Status CopyRecords(const TensorFiles& earlier, const TensorFiles& later,
                           std::span<std::byte> buffer);

  // Makes all so far survive a loss of power, and gives what the catalogue must say of it.
  absl::StatusOr<TensorFiles> Sync();

  // Call it once that has been committed.
  void Keep() { kept_ = true; }

 private:
  TensorWriter(StateFolder& folder, const TensorFiles& start)
      : folder_(folder), start_(start), files_(start) {}

  absl::Status AddToLog(std::span<const std::byte> bytes);

  StateFolder& folder_;
  const TensorFiles start_;
  TensorFiles files_;
  std::optional<FileWriter> elements_;  // Each is absent while it has nothing to sync.
  std::optional<FileWriter> log_;
  bool kept_ = false;
};

}  // namespace warpfold::disk
