// One GPU's context and memory.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "server/cuda/launch.h"
#include "server/cuda/runtime/driver.h"
#include "server/device/device.h"

namespace warpfold::cuda {

// Safe to share between threads.
class Context {
 public:
  // Gives memory back, in the order of the stream that it was taken on. On a GPU without memory
  // pools, the host waits for that stream.
  struct Free {
    Context* context = nullptr;
    CUstream stream = nullptr;
    int64_t bytes = 0;
    void operator()(void* address) const;
  };
  using OwnedMemory = std::unique_ptr<void, Free>;

  // The driver must be open. Leaves the context current.
  static absl::StatusOr<std::unique_ptr<Context>> Open(int ordinal);
  ~Context();

  // A context is current for one thread at a time: each calls this before it uses the driver.
  absl::Status MakeCurrent() const { return WF_CUDA(cuCtxSetCurrent, context_); }

  // Aligned and padded for any load. `stream` must outlive the memory.
  absl::StatusOr<OwnedMemory> Allocate(int64_t bytes, CUstream stream);

  // The driver keeps a stack for every thread that the chip can hold, all of one size. A launch
  // that needs larger ones makes them so, and they never shrink by themselves. These two count the
  // bytes of all the stacks, beyond those that they had at the start.
  int64_t StackBytes(int bytes_per_thread) const;
  absl::Status ResizeStacks(int64_t bytes);

  // False also if the driver does not know the attribute.
  bool Has(CUdevice_attribute attribute) const;

  // That of the MIG instance, if this GPU is one. Empty if the driver does not tell it.
  std::string Uuid() const;

  const DeviceInfo& info() const { return info_; }
  const Target& target() const { return target_; }
  int64_t memory_in_use() const { return memory_in_use_; }

 private:
  Context(CUdevice device, CUcontext context, OwnedPool pool, DeviceInfo info, Target target,
          int64_t usual_stack);

  int64_t resident_threads() const {
    return int64_t{target_.multiprocessors} * target_.threads_per_multiprocessor;
  }

  CUdevice device_;
  CUcontext context_;
  OwnedPool pool_;  // Null if the GPU has no memory pools.
  DeviceInfo info_;
  Target target_;
  int64_t usual_stack_;  // Bytes for each thread, at the start.
  std::atomic<int64_t> memory_in_use_ = 0;
};

inline Address AddressOf(const Context::OwnedMemory& memory) {
  return reinterpret_cast<Address>(memory.get());
}

}  // namespace warpfold::cuda
