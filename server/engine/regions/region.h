// One object of shared memory, as the server has mapped it.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/regions/registered_pages.h"

namespace warpfold {

inline constexpr int kMostRegions = 256;  // Each holds a file descriptor.

// A read-only mapping. Its owner may shrink the object at any moment; reading what is gone then
// gives zeros in place of SIGBUS, and CheckIntact says so. Safe to share between threads.
class Region {
 public:
  // The memory that the mapping costs this process counts against `budget`. Without `pool`, no page
  // is ever registered with a GPU.
  static absl::StatusOr<std::shared_ptr<const Region>> Map(const std::string& name, Budget& budget,
                                                           RegisteredPages::Pool* pool = nullptr);
  Region(const Region&) = delete;
  ~Region();

  std::span<const std::byte> bytes() const { return bytes_; }
  RegisteredPages* registered_pages() const { return registered_pages_.get(); }

  // Call it before reading the bytes from `begin` to `end`. Reading a page that nobody has written
  // makes Linux allocate it, and bill it to the reader's container.
  absl::Status PrepareToRead(int64_t begin, int64_t end) const;

  // Whether all that has been read from the first `end` bytes was really the object's.
  absl::Status CheckIntact(int64_t end) const;

  // Whether some process holds an exclusive flock on the object. The kernel ends that lock when the
  // process dies, and unlike a process id it means the same in every container.
  bool HasOwner() const;

  // Removes the object's name, unless that has gone to another object or this process may not.
  void Unlink() const;

  struct Guard;

 private:
  Region(std::string name, int file, Budget& budget)
      : name_(std::move(name)), file_(file), page_tables_(budget), filled_holes_(budget) {}

  absl::StatusOr<struct stat> StatIfIntact(int64_t end) const;

  const std::string name_;
  const int file_;
  std::span<std::byte> bytes_;
  Guard* guard_ = nullptr;
  Charge page_tables_;
  std::unique_ptr<RegisteredPages> registered_pages_;
  mutable std::mutex mutex_;
  mutable Charge filled_holes_;              // Guarded by mutex_.
  mutable std::vector<bool> charged_pages_;  // The pages in that charge. Guarded by mutex_.
};

}  // namespace warpfold
