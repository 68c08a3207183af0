#include "tests/cuda_sim/driver/export.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <string>
#include <tuple>
#include <utility>

namespace warpfold::sim {
namespace {

constexpr uint64_t kMagic = 0x4350'495f'4d49'5346;

Result Stale() {
  return Error(CUDA_ERROR_INVALID_HANDLE, "the handle's owner has freed the memory, or has ended");
}

}  // namespace

Result Export::Create(size_t size, uint32_t gpu, std::unique_ptr<Export>& made) {
  const int file = memfd_create("cuda_sim", MFD_CLOEXEC);
  struct stat facts = {};
  if (ftruncate(file, static_cast<off_t>(size)) != 0 || fstat(file, &facts) != 0) {
    close(file);
    return Error(CUDA_ERROR_MAP_FAILED, "the host refused a file of ", size, " bytes");
  }
  made.reset(new Export({kMagic, getpid(), file, facts.st_ino, gpu}, file, /*imported=*/false));
  return {};
}

Result Export::Open(const Handle& handle, uint32_t gpu, std::unique_ptr<Export>& opened) {
  if (handle.magic != kMagic) return Error(CUDA_ERROR_INVALID_VALUE, "that is no handle");
  if (handle.owner == getpid()) {
    return Error(CUDA_ERROR_INVALID_CONTEXT, "a process cannot open its own handle");
  }
  if (handle.gpu != gpu) {
    return Error(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "the memory is on another GPU");
  }
  const std::string path = absl::StrCat("/proc/", handle.owner, "/fd/", handle.descriptor);
  struct stat facts = {};
  if (stat(path.c_str(), &facts) != 0 || facts.st_ino != handle.inode) return Stale();
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return Stale();
  std::unique_ptr<Export> held(new Export(handle, file, /*imported=*/true));
  if (flock(file, LOCK_SH) != 0 || held->IsFreed()) return Stale();
  opened = std::move(held);
  return {};
}

// Destroying a context frees its memory too.
Export::~Export() {
  if (!imported_) std::ignore = MarkFreed();
  close(file_);
}

size_t Export::size() const { return lseek(file_, 0, SEEK_END); }

Result Export::MarkFreed() const {
  const char freed = 1;
  if (pwrite(file_, &freed, 1, 0) == 1 && flock(file_, LOCK_EX | LOCK_NB) == 0) return {};
  return Error(CUDA_ERROR_ILLEGAL_STATE, "memory was freed while another process has it open");
}

bool Export::IsFreed() const {
  char freed = 0;
  return pread(file_, &freed, 1, 0) != 1 || freed != 0;
}

}  // namespace warpfold::sim
