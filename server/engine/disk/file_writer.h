// Writes a file in order, and keeps its digest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "server/engine/disk/file.h"
#include "server/engine/resources/budget.h"

namespace warpfold::disk {

// For one thread at a time.
class FileWriter {
 public:
  // Goes on after `start`, over whatever follows it. Makes the file if there is none.
  static absl::StatusOr<FileWriter> Open(Path path, Digest start = {});

  // For a new file of about that size. A large one is written a block at a time by another thread,
  // past the page cache, while the next block is filled. Those two are charged to `buffers`.
  static absl::StatusOr<FileWriter> Create(Path path, int64_t bytes, Budget& buffers);

  FileWriter(FileWriter&&) noexcept;
  FileWriter& operator=(FileWriter&&) noexcept;
  ~FileWriter();

  // A failure may show only in a later Write, or in Sync.
  absl::Status Write(std::span<const std::byte> bytes);
  absl::Status Sync();
  const Digest& digest() const { return digest_; }

 private:
  class Blocks;

  FileWriter(File file, Digest start);

  std::shared_ptr<const File> file_;
  Digest digest_;
  std::unique_ptr<Blocks> blocks_;  // Null unless the file is large, and not yet synced.
};

}  // namespace warpfold::disk
