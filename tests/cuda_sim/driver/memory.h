// The memory of one simulated device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/cuda_sim/driver/export.h"
#include "tests/cuda_sim/driver/result.h"

namespace warpfold::sim {

// The byte that fills memory nobody has written: a NaN in every floating-point type.
inline constexpr unsigned char kPoison = 0xff;

struct Range {
  uintptr_t begin = 0;
  size_t size = 0;

  static Range Between(const void* first, const void* end) {
    const auto begin = reinterpret_cast<uintptr_t>(first);
    return {begin, reinterpret_cast<uintptr_t>(end) - begin};
  }

  bool Holds(uintptr_t address, size_t count) const {
    const size_t offset = address - begin;
    return offset < size && count <= size - offset;
  }
};

// Device addresses are host addresses.
inline void* ToPointer(uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Allocations lie far apart, at addresses that are never used again, in pages that the host can
// touch only through a Window. An allocation's life follows the stream-ordered allocator: the host
// reserves and retires it, and a stream commits and frees it when it gets there.
class DeviceMemory {
 public:
  struct Allocation {
    Range range;
    CUmemoryPool pool = nullptr;  // Null if it came from cuMemAlloc, or from another process.
    bool committed = false;
    bool retired = false;
    std::unique_ptr<Export> shared;  // Null unless it is exported or imported.
    int opens = 0;                   // Not 0 if it is imported.
  };

  // Opens allocations for one copy or kernel, and closes them again when it ends.
  class Window {
   public:
    explicit Window(const DeviceMemory& memory) : memory_(memory) {}
    Window(const Window&) = delete;
    Window& operator=(const Window&) = delete;
    ~Window();

    // False unless one committed allocation holds all the bytes.
    [[nodiscard]] bool Open(uintptr_t address, size_t size);

   private:
    const DeviceMemory& memory_;
    std::vector<Range> open_;
  };

  explicit DeviceMemory(size_t capacity) : available_(capacity) {}
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  Result Reserve(size_t size, CUmemoryPool pool, CUdeviceptr& address);
  void Commit(uintptr_t address);
  Result Retire(uintptr_t address);
  void Free(uintptr_t address);

  // CUDA IPC. `gpu` is this device's number among all the host's.
  Result ExportAt(uintptr_t address, uint32_t gpu, Export::Handle& handle);
  Result Import(const Export::Handle& handle, uint32_t gpu, CUdeviceptr& address);
  Result CloseImport(uintptr_t address);

  // Keeps this much from allocations, in place of the amount before.
  Result SetAside(size_t size);

  size_t available() const { return available_; }

  // The allocation that holds all the bytes, if there is one that the host may still name.
  const Allocation* Find(uintptr_t address, size_t size = 1) const;

  // Where a refused address lies, for a message.
  std::string Describe(uintptr_t address) const;

 private:
  // The last allocation whose pages start at or before `address`, or null.
  const Allocation* Nearest(uintptr_t address) const;

  size_t available_;
  size_t set_aside_ = 0;
  std::map<uintptr_t, Allocation> allocations_;
};

}  // namespace warpfold::sim
