#include "server/engine/disk/file_writer.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <future>
#include <utility>

#include "common/status.h"
#include "server/engine/state/checksum.h"

namespace warpfold::disk {
namespace {

constexpr int64_t kPageBytes = 4096;
constexpr int64_t kBlockBytes = int64_t{2} << 20;
constexpr int64_t kBufferBytes = 2 * kBlockBytes;

}  // namespace

class FileWriter::Blocks {
 public:
  Blocks(std::shared_ptr<const File> file, Charge charge)
      : file_(std::move(file)), charge_(std::move(charge)) {
    file_->BypassCache(true);
  }

  absl::Status Write(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const int64_t size = std::min(std::ssize(bytes), kBlockBytes - filled_);
      // From const bytes, the std::ranges::copy of GCC 12 moves one at a time.
      std::memcpy(&filling()[filled_], bytes.data(), size);
      bytes = bytes.subspan(size);
      filled_ += size;
      if (filled_ < kBlockBytes) continue;
      WF_RETURN_IF_ERROR(Wait());
      writing_ = std::async(std::launch::async, &File::WriteAt, file_, offset_, filling());
      offset_ += std::exchange(filled_, 0);
    }
    return absl::OkStatus();
  }

  // The last block need not end on a page, so it goes through the cache.
  absl::Status Finish() {
    WF_RETURN_IF_ERROR(Wait());
    file_->BypassCache(false);
    return file_->WriteAt(offset_, filling().first(filled_));
  }

 private:
  std::span<std::byte> filling() {
    return std::span(buffer_).subspan(offset_ % kBufferBytes, kBlockBytes);
  }
  absl::Status Wait() { return writing_.valid() ? writing_.get() : absl::OkStatus(); }

  alignas(kPageBytes) std::array<std::byte, kBufferBytes> buffer_;
  const std::shared_ptr<const File> file_;
  const Charge charge_;
  int64_t offset_ = 0;  // In the file, of the block that is being filled.
  int64_t filled_ = 0;
  std::future<absl::Status> writing_;  // Last, so that it has ended before the buffer is freed.
};

FileWriter::FileWriter(File file, Digest start)
    : file_(std::make_shared<const File>(std::move(file))), digest_(start) {}
FileWriter::FileWriter(FileWriter&&) noexcept = default;
FileWriter& FileWriter::operator=(FileWriter&&) noexcept = default;
FileWriter::~FileWriter() = default;

absl::StatusOr<FileWriter> FileWriter::Open(Path path, Digest start) {
  WF_ASSIGN_OR_RETURN(File file,
                      File::Open(std::move(path), O_WRONLY | (start.bytes == 0 ? O_CREAT : 0)));
  return FileWriter(std::move(file), start);
}

absl::StatusOr<FileWriter> FileWriter::Create(Path path, int64_t bytes, Budget& buffers) {
  WF_ASSIGN_OR_RETURN(FileWriter writer, Open(std::move(path)));
  // The blocks only save time, so a full budget is no reason to refuse.
  if (Charge charge(buffers); bytes >= kBufferBytes && charge.Grow(kBufferBytes).ok()) {
    writer.blocks_ = std::make_unique<Blocks>(writer.file_, std::move(charge));
  }
  return writer;
}

absl::Status FileWriter::Write(std::span<const std::byte> bytes) {
  WF_RETURN_IF_ERROR(blocks_ ? blocks_->Write(bytes) : file_->WriteAt(digest_.bytes, bytes));
  digest_ = {digest_.bytes + std::ssize(bytes), Crc32c(bytes, digest_.crc)};
  return absl::OkStatus();
}

absl::Status FileWriter::Sync() {
  if (const std::unique_ptr<Blocks> blocks = std::move(blocks_))
    WF_RETURN_IF_ERROR(blocks->Finish());
  return file_->Sync();
}

}  // namespace warpfold::disk
