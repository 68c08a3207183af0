// Files and folders, with the system's errors as statuses.
//
// In all of this folder, a full disk has the reason DISK_FULL, and DATA_LOSS means that a file is
// damaged: it is missing, short, unreadable or changed. Other failures are INTERNAL.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace warpfold::disk {

using Path = std::filesystem::path;

// "cannot `action` `path`", and why. It gives only the last part of the path, since callers see it.
absl::Status SystemError(int error, std::string_view action, const Path& path);

// An open file or folder.
class File {
 public:
  // `flags` are those of open(2). A new file is for its owner alone.
  static absl::StatusOr<File> Open(Path path, int flags);

  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    std::swap(path_, other.path_);
    return *this;
  }
  ~File();

  const Path& path() const { return path_; }

  absl::Status ReadAt(int64_t offset, std::span<std::byte> into) const;
  absl::Status WriteAt(int64_t offset, std::span<const std::byte> bytes) const;

  // Has writes go straight to the disk, where the file system allows it. Their memory, offset and
  // size must then be multiples of a page.
  void BypassCache(bool bypass) const;
  absl::Status Sync() const;

  // As flock(2). Gives false if LOCK_NB was given and the lock is held elsewhere.
  absl::StatusOr<bool> Lock(int operation) const;

 private:
  File(int descriptor, Path path) : descriptor_(descriptor), path_(std::move(path)) {}

  int descriptor_;
  Path path_;
};

// Makes the names in a folder survive a loss of power.
absl::Status SyncFolder(const Path& folder);

// Makes a folder and any missing parents, for their owner alone. They survive a loss of power.
absl::Status MakeFolder(const Path& folder);

// Refuses at once what would otherwise fill the disk first, and so fail other calls too.
absl::Status CheckRoom(const Path& folder, int64_t bytes);

// The length and the CRC32C of a file, or of its start.
struct Digest {
  int64_t bytes = 0;
  uint32_t crc = 0;

  bool operator==(const Digest&) const = default;
};

// Reads a file in order, from the end of `start` to the end of `whole`.
class FileReader {
 public:
  static absl::StatusOr<FileReader> Open(Path path, Digest whole, Digest start = {});

  int64_t left() const { return whole_.bytes - digest_.bytes; }

  // The read that reaches the end checks the digest. Until then the bytes may be damaged.
  absl::Status Read(std::span<std::byte> into);

  // Reads all that is left, a bufferful at a time, and calls `visit(bytes)` for each.
  template <typename Visit>
  absl::Status ReadRest(std::span<std::byte> buffer, Visit visit) {
    absl::Status status;
    while (status.ok() && left() > 0) {
      const std::span piece = buffer.first(std::min(std::ssize(buffer), left()));
      status = Read(piece);
      if (status.ok()) status = visit(piece);
    }
    return status;
  }

  // DATA_LOSS, which names the file.
  absl::Status Damaged(std::string_view how) const;

 private:
  FileReader(File file, Digest whole, Digest start)
      : file_(std::move(file)), whole_(whole), digest_(start) {}

  File file_;
  Digest whole_;
  Digest digest_;
};

}  // namespace warpfold::disk
