// The settings of the server's heap, which is jemalloc's.
//
// gRPC allocates each read's buffer anew, and faulting in fresh pages costs more than receiving
// into them, so freed pages must stay for a while. glibc can keep them only by amount, in each
// arena and for good, so that its heap creeps up under a steady load. jemalloc keeps them by age.
//
// One arena cannot use what another has kept, so under a flood each raises the peak. jemalloc would
// have four for each core.

#include <jemalloc/jemalloc.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

const char* malloc_conf = "background_thread:true,dirty_decay_ms:2000,narenas:2";

// conda-forge's jemalloc replaces `free` but not `aligned_alloc`, so it would crash on a block that
// came from glibc's. This definition serves every library in the process, the CUDA driver included.
extern "C" void* aligned_alloc(size_t alignment, size_t size) noexcept {
  void* block = nullptr;
  const int error = posix_memalign(&block, std::max(alignment, sizeof(void*)), size);
  if (error != 0) errno = error;
  return block;
}
