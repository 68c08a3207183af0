// An allocation that two processes share through CUDA IPC.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tests/cuda_sim/driver/result.h"

namespace warpfold::sim {

// One process's hold on the allocation's pages, which are those of a file without a name. An
// importer opens the owner's descriptor through /proc, so a handle dies with its owner, but what
// has been opened lasts. Each importer holds a shared flock, by which the owner knows of it.
class Export {
 public:
  // What a CUipcMemHandle holds.
  struct Handle {
    uint64_t magic = 0;
    int64_t owner = 0;  // A process id.
    int64_t descriptor = 0;
    uint64_t inode = 0;  // Which, unlike the descriptor, is not used again.
    uint64_t gpu = 0;

    bool operator==(const Handle&) const = default;
  };

  // A file of `size` bytes. Its first byte is this class's, and the rest are the caller's.
  static Result Create(size_t size, uint32_t gpu, std::unique_ptr<Export>& made);
  static Result Open(const Handle& handle, uint32_t gpu, std::unique_ptr<Export>& opened);

  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;
  ~Export();

  const Handle& handle() const { return handle_; }
  int file() const { return file_; }
  size_t size() const;

  // For the owner. It is an error while an importer has the allocation open, and takes effect even
  // so.
  Result MarkFreed() const;
  bool IsFreed() const;

 private:
  Export(const Handle& handle, int file, bool imported)
      : handle_(handle), file_(file), imported_(imported) {}

  const Handle handle_;
  const int file_;
  const bool imported_;
};

}  // namespace warpfold::sim
