#include "server/cpu/host_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"

namespace warpfold::cpu {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = int64_t{2} << 20;

}  // namespace

int64_t AvailableBytes() {
  std::ifstream meminfo("/proc/meminfo");
  for (std::string word; meminfo >> word && word != "MemAvailable:";) {
  }
  int64_t kibibytes = 0;
  meminfo >> kibibytes;

  int64_t available = kibibytes << 10;
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; std::ifstream(path) >> limit) available = std::min(available, limit);
  }
  return available;
}

class HostMemory::HostBuffer : public Buffer {
 public:
  HostBuffer(HostMemory& owner, void* memory, int64_t bytes)
      : owner_(owner), memory_(memory), bytes_(bytes) {
    owner_.in_use_ += bytes_;
  }

  ~HostBuffer() override {
    std::free(memory_);
    owner_.in_use_ -= bytes_;
  }

  Address address() const override { return std::bit_cast<Address>(memory_); }

 private:
  HostMemory& owner_;
  void* memory_;
  int64_t bytes_;
};

absl::StatusOr<std::unique_ptr<Buffer>> HostMemory::Allocate(int64_t bytes) {
  const int64_t alignment = bytes >= kHugePage ? kHugePage : kCacheLine;
  void* memory =
      std::aligned_alloc(alignment, CeilDiv(std::max<int64_t>(bytes, 1), alignment) * alignment);
  if (memory == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat("the host has no room for ", bytes, " bytes"));
  }
  // Faulting in small pages would cost more than the kernel that fills them.
  if (alignment == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
  return std::make_unique<HostBuffer>(*this, memory, bytes);
}

}  // namespace warpfold::cpu
