// The settings of the server's heap, which is jemalloc's.
//
// gRPC allocates each read's buffer anew, and faulting in fresh pages costs more than receiving
// into them, so freed pages must stay for a while. glibc can keep them only by amount, in each
// arena and for good, so that its heap creeps up under a steady load. jemalloc keeps them by age.

#include <jemalloc/jemalloc.h>

const char* malloc_conf = "background_thread:true,dirty_decay_ms:2000";
