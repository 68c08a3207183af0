// What the engine needs from a back end. A call leases a queue, enqueues its copies and kernels,
// and waits once.
//
// In all of this, running out of memory is RESOURCE_EXHAUSTED and harms no other call. UNAVAILABLE
// means that the device has failed for good.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/reply.h"
#include "server/device/compiler.h"
#include "server/metrics/metrics.h"

namespace warpfold {

// Code that is loaded on one device. It must not outlive the device.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // The device memory that its threads' stacks need, beyond what the device always has for them.
  virtual int64_t stack_bytes() const { return 0; }
};

using Address = uint64_t;

// Device memory, aligned for any load, whose first contents are arbitrary. It must not outlive the
// device, or be destroyed before the work that uses it has been waited for.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual Address address() const = 0;
};

// Kernels read the whole aligned blocks of this many bytes that hold their elements.
inline constexpr int64_t kLoadBlockBytes = 16;

// An allocation of another process, which this one can read until `buffer` is destroyed. Its size
// need not be a multiple of kLoadBlockBytes.
struct ImportedBuffer {
  std::unique_ptr<Buffer> buffer;
  int64_t bytes = 0;
};

class Registrable;

// A range of bytes, on a device or on the host.
struct Memory {
  Address address = 0;
  int64_t bytes = 0;
  bool on_host = false;
  std::shared_ptr<void> owner;  // Keeps the bytes alive. Null if they are borrowed.

  Registrable* registrable = nullptr;  // What the bytes are part of, if they are shared memory.
  bool registered = false;  // Whether it came from Device::Register. Only copies read it.

  // Whether it is imported, and not aligned or padded as kernels need. Only copies read it.
  bool needs_copy = false;

  static Memory OnHost(const void* pointer, int64_t bytes) {
    return {std::bit_cast<Address>(pointer), bytes, true};
  }
  Memory Slice(int64_t offset, int64_t length) const {
    return {address + offset, length, on_host, owner, registrable, registered, needs_copy};
  }

  // Only for memory that the host can read.
  template <typename T = std::byte>
  std::span<T> As() const {
    return {std::bit_cast<T*>(address), static_cast<size_t>(bytes) / sizeof(T)};
  }
};

// Does its work in the order given: a CUDA stream, or a set of CPU threads. For one thread at a
// time. Host memory that it reads may be reused as soon as the enqueuing call returns, unless it is
// registered: that must last until Wait. Host memory that it writes is complete after Wait.
// Destroying it waits too, but writes no more to the host.
class Queue {
 public:
  virtual ~Queue() = default;

  // Copies `from.bytes` bytes. At most one side is on the host, and the two do not overlap.
  virtual absl::Status Copy(const Memory& from, const Memory& to) = 0;

  // A copy from the host that need not keep to the order, and so can run beside the kernels. No
  // other work may use `to` between the last Wait and the next.
  virtual absl::Status Prefetch(const Memory& from, const Memory& to) { return Copy(from, to); }

  // `kernel` is this device's, for a task with the same key. There is an entry for each of the
  // fold's inputs and outputs, which on a device starts at a multiple of 16. HostAccess limits
  // those on the host, and an output there must be written whole. When no axis is reduced, an
  // output may be the very elements of an input.
  //
  // A long task has ended when this returns. A stop ends it soon, with its outputs undefined.
  virtual absl::Status Launch(const Kernel& kernel, const Task& task,
                              std::span<const Memory> inputs, std::span<const Memory> outputs,
                              const std::stop_token& stop) = 0;

  // Asks that later launches leave some of the processors free for others' short work.
  virtual void LeaveRoom() {}

  // Whether Wait might have to wait.
  virtual bool busy() const = 0;

  // Waits for all the work so far. Gives the seconds of each successful Launch since the last Wait.
  virtual absl::StatusOr<std::vector<double>> Wait() = 0;
};

// The memory that a device can give to buffers, of what was free at the start.
struct UsableMemory {
  int64_t own_bytes = 0;
  int64_t host_bytes = 0;  // Which the rest of the process draws on too.
};

// Safe to share between threads.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual const Compiler& compiler() const = 0;
  virtual DeviceUsage usage() const = 0;
  virtual UsableMemory usable_memory() const = 0;

  // Compiles and loads. Slow.
  virtual absl::StatusOr<std::shared_ptr<const Kernel>> Load(const Task& task) = 0;

  // Does not wait for the device. Any of its queues may use the buffer at once.
  virtual absl::StatusOr<std::unique_ptr<Buffer>> Allocate(int64_t bytes) = 0;

  // Pins those bytes of a shared memory object, from the start of a page, so that this device and
  // others of its kind copy from them without staging. Gives nothing if that is refused or would be
  // unsafe. The result keeps its pages even if the object gives them up. It must not outlive the
  // device. Slow.
  virtual std::optional<Memory> Register(int /*file*/, int64_t /*offset*/, int64_t /*bytes*/) {
    return std::nullopt;
  }

  // The bytes by which other processes know this device. Empty if it cannot import their memory.
  virtual std::string uuid() const { return {}; }

  // Maps the allocation that another process has exported as `handle`, and asks the driver for its
  // size. That process must keep it until the buffer is destroyed. Slow, and so is destroying it.
  virtual absl::StatusOr<ImportedBuffer> Import(const std::string& /*handle*/) {
    return absl::UnimplementedError("this device cannot import memory");
  }

  // All kernels share one area for their stacks. This sets its size, as Kernel::stack_bytes counts
  // it. Slow: it waits for all the device's work.
  virtual absl::Status ResizeStacks(int64_t /*bytes*/) { return absl::OkStatus(); }

  // There are usage().streams queues, whose work overlaps. Callers must keep within that number,
  // except for immediate work, or else this may wait without noticing a stop.
  virtual std::unique_ptr<Queue> LeaseQueue() = 0;
};

// Host memory that outlives calls, and so may repay being registered. Safe to share between
// threads.
class Registrable {
 public:
  // What to copy to `device` in place of the start of `range`, or of all of it: the same bytes,
  // registered or not.
  virtual Memory ForUpload(Device& device, const Memory& range) = 0;

 protected:
  ~Registrable() = default;
};

}  // namespace warpfold
