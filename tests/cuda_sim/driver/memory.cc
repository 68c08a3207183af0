#include "tests/cuda_sim/driver/memory.h"

#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace warpfold::sim {
namespace {

// Allocations start this far into a page, so they are no better aligned than CUDA promises.
constexpr size_t kAlignment = 256;
constexpr size_t kGap = size_t{1} << 20;

void Protect(Range range, int protection) {
  if (mprotect(ToPointer(range.begin - kAlignment), range.size + kAlignment, protection) != 0) {
    std::perror("cuda_sim: mprotect");
    std::abort();
  }
}

void Unmap(Range range) { munmap(ToPointer(range.begin - kAlignment), range.size + kAlignment); }

// Pages at addresses that were never used before: those of `file`, or new ones if that is -1.
Result Map(size_t size, int file, CUdeviceptr& address) {
  // Shared by all devices, in a stretch of the address space that the kernel does not hand out.
  static uintptr_t next = uintptr_t{1} << 45;
  const int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
  void* pages = mmap(ToPointer(next), size + kAlignment, PROT_NONE, flags, file, 0);
  if (pages == MAP_FAILED) return Error(CUDA_ERROR_OUT_OF_MEMORY, "the host refused ", size);
  next += (size / kGap + 2) * kGap;
  address = reinterpret_cast<uintptr_t>(pages) + kAlignment;
  return {};
}

// Puts the pages of `file` in place of the range's own, with the same contents.
Result MoveTo(int file, Range range) {
  const size_t size = range.size + kAlignment;
  void* const pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (pages == MAP_FAILED) return Error(CUDA_ERROR_MAP_FAILED, "the host refused ", size);
  Protect(range, PROT_READ);
  std::memcpy(static_cast<char*>(pages) + kAlignment, ToPointer(range.begin), range.size);
  mremap(pages, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, ToPointer(range.begin - kAlignment));
  Protect(range, PROT_NONE);
  return {};
}

bool IsFreedByOwner(const DeviceMemory::Allocation& allocation) {
  return allocation.opens > 0 && allocation.shared->IsFreed();
}

}  // namespace

DeviceMemory::Window::~Window() {
  for (const Range& range : open_) Protect(range, PROT_NONE);
}

bool DeviceMemory::Window::Open(uintptr_t address, size_t size) {
  for (const Range& range : open_) {
    if (range.Holds(address, size)) return true;
  }
  const Allocation* allocation = memory_.Nearest(address);
  if (allocation == nullptr || !allocation->committed || !allocation->range.Holds(address, size) ||
      IsFreedByOwner(*allocation)) {
    return false;
  }
  Protect(allocation->range, PROT_READ | PROT_WRITE);
  open_.push_back(allocation->range);
  return true;
}

DeviceMemory::~DeviceMemory() {
  for (const auto& [address, allocation] : allocations_) Unmap(allocation.range);
}

Result DeviceMemory::Reserve(size_t size, CUmemoryPool pool, CUdeviceptr& address) {
  if (size > available_) {
    return Error(CUDA_ERROR_OUT_OF_MEMORY, size, " bytes wanted, ", available_, " free");
  }
  if (Result mapped = Map(size, -1, address); !mapped.ok()) return mapped;
  available_ -= size;
  allocations_[address] = {.range = {address, size}, .pool = pool};
  return {};
}

Result DeviceMemory::ExportAt(uintptr_t address, uint32_t gpu, Export::Handle& handle) {
  const auto found = allocations_.find(address);
  if (found == allocations_.end() || found->second.retired) {
    return Error(CUDA_ERROR_INVALID_VALUE, "no allocation of this device starts there");
  }
  Allocation& allocation = found->second;
  if (allocation.pool != nullptr || allocation.opens > 0) {
    return Error(CUDA_ERROR_INVALID_VALUE, "only memory from cuMemAlloc can be exported");
  }
  if (allocation.shared == nullptr) {
    std::unique_ptr<Export> made;
    Result result = Export::Create(allocation.range.size + kAlignment, gpu, made);
    if (result.ok()) result = MoveTo(made->file(), allocation.range);
    if (!result.ok()) return result;
    allocation.shared = std::move(made);
  }
  handle = allocation.shared->handle();
  return {};
}

Result DeviceMemory::Import(const Export::Handle& handle, uint32_t gpu, CUdeviceptr& address) {
  for (auto& [begin, allocation] : allocations_) {
    if (allocation.opens == 0 || allocation.shared->handle() != handle) continue;
    ++allocation.opens;
    address = begin;
    return {};
  }
  std::unique_ptr<Export> opened;
  if (Result result = Export::Open(handle, gpu, opened); !result.ok()) return result;
  const size_t size = opened->size() - kAlignment;
  if (Result mapped = Map(size, opened->file(), address); !mapped.ok()) return mapped;
  allocations_[address] = {
      .range = {address, size}, .committed = true, .shared = std::move(opened), .opens = 1};
  return {};
}

Result DeviceMemory::CloseImport(uintptr_t address) {
  const auto found = allocations_.find(address);
  if (found == allocations_.end() || found->second.opens == 0) {
    return Error(CUDA_ERROR_INVALID_VALUE, "no open handle has that address");
  }
  if (--found->second.opens == 0) Free(address);
  return {};
}

Result DeviceMemory::SetAside(size_t size) {
  const size_t room = available_ + set_aside_;
  if (size > room) return Error(CUDA_ERROR_OUT_OF_MEMORY, size, " bytes wanted, ", room, " free");
  available_ = room - size;
  set_aside_ = size;
  return {};
}

void DeviceMemory::Commit(uintptr_t address) {
  const auto found = allocations_.find(address);
  if (found == allocations_.end()) return;  // Another stream has freed it already.
  Allocation& allocation = found->second;
  allocation.committed = true;
  Protect(allocation.range, PROT_READ | PROT_WRITE);
  std::memset(ToPointer(address), kPoison, allocation.range.size);
  Protect(allocation.range, PROT_NONE);
}

Result DeviceMemory::Retire(uintptr_t address) {
  const auto found = allocations_.find(address);
  if (found == allocations_.end() || found->second.retired || found->second.opens > 0) {
    return Error(CUDA_ERROR_INVALID_VALUE, "not an allocation of this device, or freed twice");
  }
  Allocation& allocation = found->second;
  if (allocation.shared != nullptr) {
    if (Result freed = allocation.shared->MarkFreed(); !freed.ok()) return freed;
  }
  allocation.retired = true;
  available_ += allocation.range.size;
  return {};
}

void DeviceMemory::Free(uintptr_t address) { Unmap(allocations_.extract(address).mapped().range); }

const DeviceMemory::Allocation* DeviceMemory::Find(uintptr_t address, size_t size) const {
  const Allocation* allocation = Nearest(address);
  if (allocation == nullptr || allocation->retired) return nullptr;
  return allocation->range.Holds(address, size) ? allocation : nullptr;
}

std::string DeviceMemory::Describe(uintptr_t address) const {
  const Allocation* allocation = Nearest(address);
  if (allocation != nullptr) {
    const Range& range = allocation->range;
    const auto offset = static_cast<int64_t>(address - range.begin);
    if (offset < static_cast<int64_t>(range.size + kGap)) {
      return absl::StrCat("offset ", offset, " of an allocation of ", range.size, " bytes",
                          allocation->committed ? "" : " that its stream has yet to make",
                          IsFreedByOwner(*allocation) ? " that its owner has freed" : "");
    }
  }
  return absl::StrCat("0x", absl::Hex(address), ", in no allocation of this device");
}

const DeviceMemory::Allocation* DeviceMemory::Nearest(uintptr_t address) const {
  const auto after = allocations_.upper_bound(address + kAlignment);
  return after == allocations_.begin() ? nullptr : &std::prev(after)->second;
}

}  // namespace warpfold::sim
