// What a store asks of the disk. engine/persistence/ provides it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/engine/resources/device_tensor.h"
#include "server/engine/streaming/chunk_source.h"

namespace warpfold {

class Store;
struct ResidentTensor;

// A source of chunks that writes a new tensor's file as they pass, so that the disk and the network
// work at the same time.
class SavingSource : public ChunkSource {};

// How the next version of a tensor differs from the last.
struct Change {
  ResidentTensor* tensor = nullptr;  // The next version.

  // Whether any element may be new. Otherwise only those of `written` are, which are views.
  bool whole = false;
  std::vector<Layout> written;

  SavingSource* source = nullptr;  // Where all its elements came through, if they did.
};

// Safe to share between threads. The caller of Save and Erase has claimed the names. When either
// succeeds the change is on disk, and when it fails the disk is as it was.
class Persistence {
 public:
  // Writes the tensors that are persistent, and erases the earlier versions of those that are not,
  // all at once. Sets each one's `files`.
  virtual absl::Status Save(Store& store, std::span<const Change> changes,
                            Dispatcher& dispatcher) = 0;
  virtual absl::Status Erase(const Store& store, const std::string& name) = 0;

  // For a new dense tensor, whose chunks `source` will give in order.
  virtual absl::StatusOr<std::unique_ptr<SavingSource>> SaveWhileReceiving(
      const DeviceTensor& tensor, ChunkSource& source) = 0;

  // Says that a tensor's time to live has ended. It does not wait, and erases the tensor later.
  virtual void NoteExpired(Store& store, const std::string& name) = 0;

 protected:
  ~Persistence() = default;
};

}  // namespace warpfold
