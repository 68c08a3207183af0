#include "server/engine/disk/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "common/reason.h"
#include "common/status.h"
#include "server/engine/state/checksum.h"

namespace warpfold::disk {
namespace {

absl::Status DamagedFile(const Path& path, std::string_view how) {
  return absl::DataLossError(absl::StrCat(path.filename().string(), " ", std::string(how)));
}

}  // namespace

absl::Status SystemError(int error, std::string_view action, const Path& path) {
  const std::string message =
      absl::StrCat("cannot ", std::string(action), " ", path.filename().string(), ": ",
                   std::generic_category().message(error));
  const bool full = error == ENOSPC || error == EDQUOT || error == EFBIG;
  return full ? Failure(Reason::kDiskFull, message) : absl::InternalError(message);
}

absl::StatusOr<File> File::Open(Path path, int flags) {
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor >= 0) return File(descriptor, std::move(path));
  if (errno == ENOENT && (flags & O_CREAT) == 0) return DamagedFile(path, "is missing");
  return SystemError(errno, "open", path);
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status File::ReadAt(int64_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = pread(descriptor_, into.data(), into.size(), offset);
    if (count == 0) return DamagedFile(path_, "is cut short");
    if (count < 0 && errno == EIO) return DamagedFile(path_, "cannot be read from the disk");
    if (count < 0) return SystemError(errno, "read", path_);
    offset += count;
    into = into.subspan(count);
  }
  return absl::OkStatus();
}

absl::Status File::WriteAt(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0) return SystemError(errno, "write", path_);
    offset += count;
    bytes = bytes.subspan(count);
  }
  return absl::OkStatus();
}

void File::BypassCache(bool bypass) const { fcntl(descriptor_, F_SETFL, bypass ? O_DIRECT : 0); }

absl::Status File::Sync() const {
  return fsync(descriptor_) == 0 ? absl::OkStatus() : SystemError(errno, "sync", path_);
}

absl::StatusOr<bool> File::Lock(int operation) const {
  if (flock(descriptor_, operation) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  return SystemError(errno, "lock", path_);
}

absl::Status SyncFolder(const Path& folder) {
  WF_ASSIGN_OR_RETURN(const File file, File::Open(folder, O_RDONLY | O_DIRECTORY));
  return file.Sync();
}

absl::Status MakeFolder(const Path& folder) {
  std::error_code ignored;  // mkdir will report it.
  if (folder.empty() || std::filesystem::is_directory(folder, ignored)) return absl::OkStatus();
  WF_RETURN_IF_ERROR(MakeFolder(folder.parent_path()));
  if (!folder.has_filename()) return absl::OkStatus();  // It ends in a slash.
  if (mkdir(folder.c_str(), S_IRWXU) != 0) return SystemError(errno, "make the folder", folder);
  absl::Status synced = SyncFolder(folder / "..");
  if (!synced.ok()) rmdir(folder.c_str());  // Or the next attempt would take it for one that lasts.
  return synced;
}

absl::Status CheckRoom(const Path& folder, int64_t bytes) {
  std::error_code error;
  const uintmax_t room = std::filesystem::space(folder, error).available;
  if (error) return SystemError(error.value(), "find the room in", folder);
  if (std::cmp_less_equal(bytes, room)) return absl::OkStatus();
  return Failure(Reason::kDiskFull, "the disk has no room for ", bytes, " more bytes");
}

absl::StatusOr<FileReader> FileReader::Open(Path path, Digest whole, Digest start) {
  WF_ASSIGN_OR_RETURN(File file, File::Open(std::move(path), O_RDONLY));
  return FileReader(std::move(file), whole, start);
}

absl::Status FileReader::Read(std::span<std::byte> into) {
  if (std::ssize(into) > left()) return Damaged("has a length in it that passes its end");
  WF_RETURN_IF_ERROR(file_.ReadAt(digest_.bytes, into));
  digest_ = {digest_.bytes + std::ssize(into), Crc32c(into, digest_.crc)};
  return left() > 0 || digest_ == whole_ ? absl::OkStatus() : Damaged("fails its checksum");
}

absl::Status FileReader::Damaged(std::string_view how) const {
  return DamagedFile(file_.path(), how);
}

}  // namespace warpfold::disk
