#include "tests/cuda_sim/driver/context.h"

#include <algorithm>

namespace warpfold::sim {

uintptr_t NewHandle() {
  static uintptr_t last = 0x1000;  // Above the special stream handles of cuda.h.
  return ++last;
}

Result UnknownHandle(const char* kind) {
  return Error(CUDA_ERROR_INVALID_HANDLE, "the ", kind, " is destroyed or of another context");
}

Context::Context(const Settings& settings, CUdevice device)
    : device(device),
      gpu(settings.GpuOf(device)),
      resident_threads(size_t{settings.multiprocessors} * kThreadsPerMultiprocessor),
      random(settings.seed),
      memory(size_t{settings.memory_mib} << 20) {}

// The usual stacks are outside the memory that the settings give.
Result Context::ResizeStacks(size_t bytes) {
  const size_t more = std::max(bytes, kUsualStackBytes) - kUsualStackBytes;
  Result set_aside = memory.SetAside(more * resident_threads);
  if (set_aside.ok()) stack_bytes = bytes;
  return set_aside;
}

std::shared_ptr<Stream> Context::FindStream(CUstream handle) const {
  return handle == nullptr || handle == CU_STREAM_LEGACY ? default_stream : streams.Find(handle);
}

Result Context::RunUntil(Stream& stream, const std::function<bool()>& done) {
  while (fault.ok() && !stream.pending.empty() && !done()) {
    fault = stream.pending.front()();
    stream.pending.pop_front();
  }
  return fault;
}

Result Context::Drain(Stream& stream) {
  return RunUntil(stream, [] { return false; });
}

Result Context::DrainAll() {
  for (const auto& [handle, stream] : streams.all()) {
    if (Result drained = Drain(*stream); !drained.ok()) return drained;
  }
  return Drain(*default_stream);
}

bool Context::IsPinned(const void* pointer, size_t size) const {
  const auto after = pinned.upper_bound(pointer);
  if (after == pinned.begin()) return false;
  const auto& [begin, storage] = *std::prev(after);
  return Range{reinterpret_cast<uintptr_t>(begin), storage.size()}.Holds(
      reinterpret_cast<uintptr_t>(pointer), size);
}

}  // namespace warpfold::sim
