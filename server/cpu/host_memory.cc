#include "server/cpu/host_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <fstream>
#include <string>
#include <utility>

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
  HostBuffer(HostMemory& owner, Memory memory) : owner_(owner), memory_(std::move(memory)) {
    owner_.in_use_ += memory_.size;
  }

  ~HostBuffer() override {
    owner_.in_use_ -= memory_.size;
    owner_.GiveBack(std::move(memory_));
  }

  Address address() const override { return std::bit_cast<Address>(memory_.start.get()); }

 private:
  HostMemory& owner_;
  Memory memory_;
};

absl::StatusOr<std::unique_ptr<Buffer>> HostMemory::Allocate(int64_t bytes) {
  const int64_t unit = bytes >= kHugePage ? kHugePage : kCacheLine;
  Memory memory = Take(CeilDiv(std::max<int64_t>(bytes, 1), unit) * unit);
  if (memory.start == nullptr) {
    memory.start.reset(std::aligned_alloc(unit, memory.size));
    if (memory.start == nullptr) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the host has no room for ", bytes, " bytes"));
    }
    if (unit == kHugePage) madvise(memory.start.get(), bytes, MADV_HUGEPAGE);
  }
  return std::make_unique<HostBuffer>(*this, std::move(memory));
}

HostMemory::Memory HostMemory::Take(int64_t size) {
  if (size < kHugePage) return {.size = size};
  const std::lock_guard lock(mutex_);
  const auto spare = std::ranges::find(spares_, size, &Memory::size);
  if (spare == spares_.end()) return {.size = size};
  Memory memory = std::move(*spare);
  spares_.erase(spare);
  spare_bytes_ -= size;
  return memory;
}

void HostMemory::GiveBack(Memory memory) {
  if (memory.size < kHugePage || memory.size > spare_limit_) return;
  std::list<Memory> oldest;  // Freeing is slow, so it happens outside the lock.
  const std::lock_guard lock(mutex_);
  spare_bytes_ += memory.size;
  spares_.push_front(std::move(memory));
  while (spare_bytes_ > spare_limit_) {
    spare_bytes_ -= spares_.back().size;
    oldest.splice(oldest.end(), spares_, std::prev(spares_.end()));
  }
}

}  // namespace warpfold::cpu
