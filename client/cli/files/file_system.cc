#include "client/cli/files/file_system.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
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

// While it lasts, a signal that ends the program first removes a file.
class RemoveOnSignal {
 public:
  explicit RemoveOnSignal(const fs::path& path) {
    doomed_ = path.c_str();
    for (size_t k = 0; k < kSignals.size(); ++k) {
      before_[k] = std::signal(kSignals[k], Handle);
      if (before_[k] == SIG_IGN) std::signal(kSignals[k], SIG_IGN);
    }
  }
  RemoveOnSignal(const RemoveOnSignal&) = delete;
  RemoveOnSignal& operator=(const RemoveOnSignal&) = delete;
  ~RemoveOnSignal() {
    for (size_t k = 0; k < kSignals.size(); ++k) std::signal(kSignals[k], before_[k]);
  }

 private:
  static constexpr std::array kSignals = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};

  static void Handle(int signal) {
    unlink(doomed_);
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }

  static inline std::atomic<const char*> doomed_;
  std::array<void (*)(int), kSignals.size()> before_;
};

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
  return MapFile(file);
}

absl::StatusOr<SharedBytes> MapFile(const File& file) {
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
                     std::shared_ptr<void>(address, [size](void* start) { munmap(start, size); }),
                     /*mapped=*/true};
}

void ReleasePages(const SharedBytes& bytes) {
  if (!bytes.mapped) return;
  const size_t before = reinterpret_cast<uintptr_t>(bytes.data.data()) % getpagesize();
  madvise(const_cast<char*>(bytes.data.data() - before), before + bytes.data.size(), MADV_DONTNEED);
}

absl::Status Write(std::FILE* file, std::string_view bytes) {
  const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size();
  return written ? absl::OkStatus() : SystemError();
}

absl::Status CheckReplaceable(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) return ToStatus(make_error_code(std::errc::is_a_directory));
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
  const RemoveOnSignal guard(temporary);
  const absl::Cleanup remove_temporary = [&] { fs::remove(temporary, error); };
  WF_RETURN_IF_ERROR(write(temporary));

  if (const fs::file_status old = fs::status(target, error); fs::is_regular_file(old)) {
    fs::permissions(temporary, old.permissions(), error);
    if (error) return ToStatus(error);
  }
  fs::rename(temporary, target, error);
  return ToStatus(error);
}

absl::Status ReplaceContents(const fs::path& path,
                             const std::function<absl::Status(std::FILE*)>& write) {
  return ReplaceFile(path, [&](const fs::path& temporary) -> absl::Status {
    // NFS, among others, has no files without a name.
    const int unnamed = open((temporary.parent_path() / ".").c_str(), O_TMPFILE | O_WRONLY, 0666);
    File file(unnamed >= 0 ? fdopen(unnamed, "wb") : std::fopen(temporary.c_str(), "wbx"));
    if (file == nullptr) return SystemError();
    WF_RETURN_IF_ERROR(write(file.get()));
    if (std::fflush(file.get()) != 0) return SystemError();
    if (unnamed >= 0 && linkat(AT_FDCWD, absl::StrCat("/proc/self/fd/", unnamed).c_str(), AT_FDCWD,
                               temporary.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return SystemError();
    }
    return std::fclose(file.release()) == 0 ? absl::OkStatus() : SystemError();
  });
}

}  // namespace warpfold::cli
