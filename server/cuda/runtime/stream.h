// A GPU's streams, each with all that one request needs besides its buffers.
#pragma once

#include <array>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "server/cuda/runtime/context.h"

namespace warpfold::cuda {

absl::StatusOr<OwnedStream> MakeStream();

// A non-blocking stream. For one thread at a time, with the context current.
class Stream {
 public:
  // Points that are timed on the device.
  enum Mark { kKernelStart, kKernelEnd };

  static absl::StatusOr<std::unique_ptr<Stream>> Create(Context& context);
  ~Stream();

  CUstream handle() const { return stream_.get(); }

  // Data moves through two pinned buffers in turn, so that the host fills or empties one while the
  // copy engine works on the other. `host` is free again when these return.
  absl::Status Upload(std::span<const std::byte> host, Address destination);
  absl::Status Download(Address source, std::span<std::byte> host);

  // At least `count` counters that are 0. Kernels leave them so.
  absl::StatusOr<Address> Tickets(int64_t count);

  // For when a task is given up part way, and so may not have.
  void DiscardTickets() { ticket_count_ = 0; }

  absl::Status Record(Mark mark);

  // Waits for the second mark, and gives the time between the two.
  absl::StatusOr<double> KernelSeconds();

 private:
  struct Staging {
    PinnedMemory memory;
    OwnedEvent copied;  // Happens when the last copy that used the memory ends.
  };

  Stream(Context& context, OwnedStream stream, std::array<Staging, 2> staging,
         std::array<OwnedEvent, 2> marks);

  Context& context_;
  OwnedStream stream_;
  std::array<Staging, 2> staging_;
  size_t uploads_ = 0;
  std::array<OwnedEvent, 2> marks_;
  Context::Memory tickets_;
  int64_t ticket_count_ = 0;
};

// Safe to share between threads.
class StreamPool {
 public:
  // Goes back to the pool when it is destroyed.
  using Borrowed = std::unique_ptr<Stream, std::function<void(Stream*)>>;

  explicit StreamPool(std::vector<std::unique_ptr<Stream>> streams);

  // Waits for a free stream.
  Borrowed Borrow();

  int64_t size() const { return std::ssize(streams_); }
  int64_t in_use() const;

 private:
  const std::vector<std::unique_ptr<Stream>> streams_;
  mutable std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<Stream*> free_;  // Guarded by mutex_.
};

}  // namespace warpfold::cuda
