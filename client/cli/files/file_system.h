// Mapping a file, and replacing one in a single step. Errors do not name the file; callers do.
#pragma once

#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/files/array.h"

namespace warpfold::cli {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

// Like Quoted, but a long path loses its start rather than the file's name.
std::string QuotedPath(std::string_view path);

// The status for the present value of errno.
absl::Status SystemError();

// `mode` is as for fopen.
absl::StatusOr<File> OpenFile(const std::filesystem::path& path, const char* mode);

// Maps a regular file for reading. Pages are read when they are first touched.
absl::StatusOr<SharedBytes> MapFile(const std::filesystem::path& path);

// The same for an open file.
absl::StatusOr<SharedBytes> MapFile(const File& file);

// The most of one tensor that is meant to be in memory at a time.
inline constexpr size_t kHeldBytes = size_t{32} << 20;

// Mapped pages count as this process's memory once they are touched. This hands them back, to be
// read again if need be. It does nothing to bytes that are not mapped.
void ReleasePages(const SharedBytes& bytes);

absl::Status Write(std::FILE* file, std::string_view bytes);

// Whether `path` is no directory, and lies in one that can take a new file, as ReplaceFile needs.
absl::Status CheckReplaceable(const std::filesystem::path& path);

// Has `write` create a file at the temporary path that it is given, then renames that over `path`.
// After a failure or a signal `path` is as it was. A symbolic link is followed, and permissions are
// kept. Only one call may run at a time.
absl::Status ReplaceFile(const std::filesystem::path& path,
                         const std::function<absl::Status(const std::filesystem::path&)>& write);

// The same for a writer that takes an open file. Where the file system allows, that file has no
// name until it is complete, so not even SIGKILL leaves a part of it behind.
absl::Status ReplaceContents(const std::filesystem::path& path,
                             const std::function<absl::Status(std::FILE*)>& write);

}  // namespace warpfold::cli
