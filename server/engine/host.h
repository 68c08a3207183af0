// How the memory of the host, or of the container, is shared out.
#pragma once

#include <cstdint>

#include "server/engine/budget.h"
#include "server/engine/options.h"

namespace warpfold {

// What Linux says when the engine starts.
struct HostFacts {
  static HostFacts Now();

  int64_t limit = 0;
  int64_t available = 0;
  int64_t resident = 0;  // The process so far, with the GPUs' contexts and pinned buffers.
  int64_t cores = 0;
};

// Shares out what is left after the process and its messages. Safe to share between threads.
class Host {
 public:
  Host(const HostFacts& facts, const EngineOptions& options);

  // The default share of a device that computes in host memory, and could fill `usable` bytes of it
  // if nothing else needed any.
  int64_t DeviceShare(int64_t usable) const;

  int64_t compiler_threads() const;
  int64_t kernel_bytes() const;  // For the kernel cache.

  // For host memory that a call holds besides its messages and its blocks.
  Budget& buffers() { return buffers_; }

  // For keeping track of resident tensors and regions. They outlive calls, and so must not crowd
  // out the buffers.
  Budget& records() { return records_; }

 private:
  const HostFacts facts_;
  const int64_t spare_;
  Budget buffers_;
  Budget records_;
};

}  // namespace warpfold
