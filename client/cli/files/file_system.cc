#include "client/cli/files/file_system.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::cli {
namespace {

namespace fs = std::filesystem;

absl::Status ToStatus(const std::error_code& error) {
  return {absl::ErrnoToStatusCode(error.value()), error.message()};
}

}  // namespace

std::string QuotedPath(std::string_view path) {
  constexpr size_t kLongest = 110;
  if (path.size() <= kLongest) return Quoted(path);
  return Quoted("..." + std::string(path.substr(path.size() - kLongest)));
}

absl::Status SystemError() { return ToStatus({errno, std::generic_category()}); }

absl::StatusOr<File> OpenFile(const fs::path& path, const char* mode) {
  File file(std::fopen(path.c_str(), mode));
  if (file == nullptr) return SystemError();
  return file;
}

absl::StatusOr<SharedBytes> MapFile(const fs::path& path) {
  WF_ASSIGN_OR_RETURN(const File file, OpenFile(path, "rb"));
  struct stat facts = {};
  if (fstat(fileno(file.get()), &facts) != 0) return SystemError();
  if (S_ISDIR(facts.st_mode)) return Invalid("this is a directory; name a file in it");
  if (!S_ISREG(facts.st_mode))
    return Invalid("this is a pipe or a device; save the data to a file");
  const auto size = static_cast<size_t>(facts.st_size);
  if (size == 0) return SharedBytes{};

  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (address == MAP_FAILED) return SystemError();
  return SharedBytes{{static_cast<const char*>(address), size},
                     std::shared_ptr<void>(address, [size](void* start) { munmap(start, size); })};
}

absl::Status CheckReplaceable(const fs::path& path) {
  std::error_code error;
  const fs::path directory = fs::weakly_canonical(path, error).parent_path();
  if (error) return ToStatus(error);
  return access(directory.empty() ? "." : directory.c_str(), W_OK) == 0 ? absl::OkStatus()
                                                                        : SystemError();
}

absl::Status ReplaceFile(const fs::path& path,
                         const std::function<absl::Status(const fs::path&)>& write) {
  std::error_code error;
  const fs::path target = fs::weakly_canonical(path, error);
  if (error) return ToStatus(error);

  const fs::path temporary = target.parent_path() / absl::StrCat(".warpfold-", getpid(), ".tmp");
  const absl::Cleanup remove_temporary = [&] { fs::remove(temporary, error); };
  WF_RETURN_IF_ERROR(write(temporary));

  if (const fs::file_status old = fs::status(target, error); fs::is_regular_file(old)) {
    fs::permissions(temporary, old.permissions(), error);
    if (error) return ToStatus(error);
  }
  fs::rename(temporary, target, error);
  return ToStatus(error);
}

}  // namespace warpfold::cli
