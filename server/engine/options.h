// The engine's settings, with the server's flags for them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/request.h"

namespace warpfold {

class Compiler;

// Asked, before a request does any work, for room to put its results in the reply. An error ends
// the request with that error.
using ReserveReply = std::function<absl::Status(int64_t bytes)>;

struct EngineOptions {
  int64_t kernel_cache_entries = 1024;           // --kernel-cache
  int64_t max_elements = int64_t{1} << 40;       // --max-elements
  int64_t max_result_bytes = int64_t{64} << 20;  // --max-message-bytes
  double max_compute_seconds = 600;              // --max-compute-seconds
  int64_t max_compiles = 64;                     // --max-compiles

  // Host memory that the default budgets leave for messages. 0 means an eighth of the limit.
  int64_t message_memory = 0;  // --message-memory

  // For each device. 0 derives the value from the memory that is free at the start.
  int64_t device_memory = 0;   // --device-memory, which the other two share.
  int64_t resident_bytes = 0;  // --resident-bytes
  int64_t working_bytes = 0;   // --working-bytes

  // How much of a stream is reduced at a time. When it equals the size of a chunk, most blocks need
  // no copy, and are still in the processor's cache. Blocks of shared memory are 64 times as large.
  int64_t block_bytes = kChunkBytes;

  bool allow_shared_memory = false;                // --allow-shared-memory
  std::string shared_memory_prefix = "warpfold-";  // --shared-memory-prefix

  bool allow_cuda_ipc = false;  // --allow-cuda-ipc

  // Where persistent tensors are kept. Empty means that there are none, and nothing is written.
  std::string state_dir;  // --state-dir

  // The most shared memory that may be pinned for GPUs. 0 means a quarter of the memory available.
  int64_t registered_bytes = 0;  // --registered-bytes

  // Makes a compiler for an architecture that none of the devices has, for Explain.
  std::function<absl::StatusOr<std::unique_ptr<Compiler>>(const std::string& arch)> make_compiler;

  // Called once, when a device fails for good, by the call that noticed. It must not wait for
  // calls.
  std::function<void(const absl::Status&)> on_fatal;
};

}  // namespace warpfold
