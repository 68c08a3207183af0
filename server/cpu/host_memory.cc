#include "server/cpu/host_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/reason.h"

namespace warpfold::cpu {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = int64_t{2} << 20;

// A large buffer is rounded up by at most a sixteenth, so that spares fit more requests.
int64_t SizeFor(int64_t bytes) {
  const int64_t unit = bytes < kHugePage ? kCacheLine : PowerOfTwoIn(bytes / 16, 1, kHugePage);
  return CeilDiv(std::max<int64_t>(bytes, 1), unit) * unit;
}

// Large buffers bypass the heap, which would keep their pages after they are freed, outside every
// budget. Null if there is no room.
void* MapHugePages(int64_t size) {
  void* const mapped =
      mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const auto lead = static_cast<int64_t>(-std::bit_cast<uintptr_t>(mapped) % kHugePage);
  std::byte* const start = static_cast<std::byte*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(start + size, kHugePage - lead);
  madvise(start, size, MADV_HUGEPAGE);
  return start;
}

}  // namespace

void HostMemory::Free::operator()(void* start) const {
  if (size < kHugePage) {
    std::free(start);
  } else {
    munmap(start, size);
  }
}

class HostMemory::HostBuffer : public Buffer {
 public:
  HostBuffer(HostMemory& owner, Memory memory) : owner_(owner), memory_(std::move(memory)) {
    owner_.in_use_ += memory_.get_deleter().size;
  }

  ~HostBuffer() override {
    owner_.in_use_ -= memory_.get_deleter().size;
    owner_.GiveBack(std::move(memory_));
  }

  Address address() const override { return std::bit_cast<Address>(memory_.get()); }

 private:
  HostMemory& owner_;
  Memory memory_;
};

absl::StatusOr<std::unique_ptr<Buffer>> HostMemory::Allocate(int64_t bytes) {
  const int64_t size = SizeFor(bytes);
  Memory memory =
      size < kHugePage ? Memory(std::aligned_alloc(kCacheLine, size), {size}) : TakeSpare(size);
  if (memory == nullptr && size >= kHugePage) memory = Memory(MapHugePages(size), {size});
  if (memory == nullptr) {
    return Failure(Reason::kMemoryLimit, "the host has no room for ", bytes, " bytes");
  }
  return std::make_unique<HostBuffer>(*this, std::move(memory));
}

HostMemory::Memory HostMemory::TakeSpare(int64_t size) {
  const std::lock_guard lock(mutex_);
  const auto spare = std::ranges::find(spares_, size, &Spare::size);
  if (spare == spares_.end()) return {nullptr, {0}};
  Memory memory = std::move(spare->memory);
  spares_.erase(spare);
  spare_bytes_ -= size;
  return memory;
}

void HostMemory::GiveBack(Memory memory) {
  const int64_t size = memory.get_deleter().size;
  if (size < kHugePage || size > spare_limit_) return;
  {
    const std::lock_guard lock(mutex_);
    spare_bytes_ += size;
    spares_.push_front({std::move(memory), Clock::now() + kSpareLife});
  }
  FreeSurplus();
}

void HostMemory::FreeSurplus() {
  std::list<Spare> oldest;  // Freeing is slow, so it happens outside the lock.
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  while (!spares_.empty() && (spare_bytes_ > spare_limit_ || spares_.back().expiry < now)) {
    spare_bytes_ -= spares_.back().size();
    oldest.splice(oldest.end(), spares_, std::prev(spares_.end()));
  }
}

}  // namespace warpfold::cpu
