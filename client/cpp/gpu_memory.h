// A process's own GPU memory, which a server on the same host reads in place through CUDA IPC.
// The driver is opened at run time, so a program needs no CUDA header or library to build with
// this.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/client.h"

namespace warpfold {

struct GpuMemoryOptions {
  // The one cudaStream_t whose work writes the memory. It must outlast the mapping. Without it, a
  // call waits for all the work of the memory's context.
  std::optional<void*> stream;
};

// While it lasts, the client's first server has the allocation mapped. The server needs
// --allow-cuda-ipc, and must be reached over a Unix socket or loopback.
//
// Every call of that client that names the memory, an async one too, first blocks until the GPU has
// done the work that is pending. Do not change the memory while a call reads it, and do not free it
// until this object is released or destroyed.
class GpuMemory {
 public:
  // `pointer` is anywhere in an allocation of cudaMalloc or cuMemAlloc. The server can read all of
  // that allocation. Other memory gives FAILED_PRECONDITION, with what to do instead.
  static absl::StatusOr<GpuMemory> Map(const Client& client, const void* pointer,
                                       const GpuMemoryOptions& options = {}, CallOptions call = {});

  GpuMemory(GpuMemory&& other) noexcept;
  GpuMemory& operator=(GpuMemory&& other) noexcept;
  ~GpuMemory();  // Releases it.

  // An input whose buffer starts at `pointer`. Strides and offset count elements; the default is
  // row-major.
  template <typename T>
  SharedView View(Shape shape, std::vector<int64_t> strides = {}, int64_t offset = 0) const {
    return View(DTypeOf<T>(), {std::move(shape), std::move(strides), offset});
  }
  SharedView View(DType dtype, Layout layout) const {
    return {region_, dtype, std::move(layout), byte_offset_};
  }

  // Returns once the server has closed the memory, which it does after the calls that are reading
  // it. Views are then NOT_FOUND. An error means that the mapping ended earlier, with the server or
  // the connection.
  absl::Status Release();

 private:
  GpuMemory(Client client, std::unique_ptr<internal::GpuMapping> mapping, int64_t byte_offset);

  struct Held;  // The mapping, and the client that it needs.

  std::string region_;
  int64_t byte_offset_ = 0;  // Of `pointer` in its allocation.
  std::unique_ptr<Held> held_;
};

}  // namespace warpfold
