// Kernels are built with GCC's thread and undefined-behaviour instrumentation, but are linked with
// these functions in place of the sanitizers' libraries. They are hidden, so a sanitizer in the
// host program never takes their calls.

#include "runtime.h"

namespace {

// The leading fields of the records that GCC passes to its handlers.
struct Location {
  const char* file;
  unsigned line;
  unsigned column;
};

struct TypeMismatch {
  Location location;
  const void* type;
  unsigned char log_alignment;
};

// __shared__ variables are thread-local, and this file is linked after them.
thread_local char after_shared;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the compiler and the linker chose these names.
extern "C" {

extern const char __ehdr_start[];
extern const char _end[];

void WfSimGetLayout(WfSimLayout* layout) { *layout = {__ehdr_start, _end, &after_shared}; }

void __tsan_init() {}

void __tsan_read1(void* address) { WfSimRead(address, 1, __builtin_return_address(0)); }
void __tsan_read2(void* address) { WfSimRead(address, 2, __builtin_return_address(0)); }
void __tsan_read4(void* address) { WfSimRead(address, 4, __builtin_return_address(0)); }
void __tsan_read8(void* address) { WfSimRead(address, 8, __builtin_return_address(0)); }
void __tsan_read16(void* address) { WfSimRead(address, 16, __builtin_return_address(0)); }
void __tsan_read_range(void* address, size_t size) {
  WfSimRead(address, size, __builtin_return_address(0));
}

void __tsan_write1(void* address) { WfSimWrite(address, 1); }
void __tsan_write2(void* address) { WfSimWrite(address, 2); }
void __tsan_write4(void* address) { WfSimWrite(address, 4); }
void __tsan_write8(void* address) { WfSimWrite(address, 8); }
void __tsan_write16(void* address) { WfSimWrite(address, 16); }
void __tsan_write_range(void* address, size_t size) { WfSimWrite(address, size); }

void __ubsan_handle_type_mismatch_v1_abort(const TypeMismatch* check, const void* address) {
  WfSimMisaligned(check->location.file, check->location.line, address,
                  size_t{1} << check->log_alignment);
}

void __ubsan_handle_out_of_bounds_abort(const Location* location) {
  WfSimUndefined(location->file, location->line, "array index out of bounds");
}

void __ubsan_handle_divrem_overflow_abort(const Location* location) {
  WfSimUndefined(location->file, location->line, "integer division by zero");
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)
