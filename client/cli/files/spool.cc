#include "client/cli/files/spool.h"

#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "common/status.h"

namespace warpfold::cli {
namespace {

constexpr const char* kContext = "cannot write a temporary file under $TMPDIR";

}  // namespace

absl::Status Spool::Append(std::string_view bytes) {
  if (held_.size() + bytes.size() > kHeldBytes) WF_RETURN_IF_ERROR(Within(kContext, Spill()));
  held_ += bytes;
  return absl::OkStatus();
}

absl::StatusOr<SharedBytes> Spool::Finish() && {
  if (file_ == nullptr) return SharedBytes::Own(std::move(held_));
  WF_RETURN_IF_ERROR(Within(kContext, Spill()));
  return MapFile(file_);
}

absl::Status Spool::Spill() {
  if (file_ == nullptr) {
    std::error_code error;
    std::string path = std::filesystem::temp_directory_path(error) / "warpfold-XXXXXX";
    if (error) return absl::NotFoundError(error.message());
    const int descriptor = mkstemp(path.data());
    if (descriptor < 0) return SystemError();
    unlink(path.c_str());
    file_.reset(fdopen(descriptor, "w+b"));
    if (file_ == nullptr) return SystemError();
  }
  WF_RETURN_IF_ERROR(Write(file_.get(), held_));
  held_.clear();
  return std::fflush(file_.get()) == 0 ? absl::OkStatus() : SystemError();
}

}  // namespace warpfold::cli
