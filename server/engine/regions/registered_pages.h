// The pages of one region that are registered with a GPU's driver, so that uploads need no staging.
//
// Registering pins pages, and takes longer than staging them once. So a region is registered a
// piece at a time, each only when as many bytes have been staged from it as it has. The pieces are
// let go:
//
//   - when the object is written, resized or punched by a system call. That may give it new pages,
//     and the GPU would go on reading the old ones;
//   - when they have not been read for a while.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>

#include "server/base/file_watcher.h"
#include "server/device/device.h"
#include "server/engine/resources/budget.h"

namespace warpfold {

// Safe to share between threads.
class RegisteredPages final : public Registrable {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr int64_t kPieceBytes = int64_t{64} << 20;

  // What all regions share. It must outlive them, and the copies in flight from them.
  struct Pool {
    Budget& pinned;
    Budget& page_tables;
    FileWatcher watcher;
  };

  // `mapping` is all of `file`. Both must outlive this.
  RegisteredPages(int file, std::span<const std::byte> mapping, Pool& pool)
      : file_(file), mapping_(mapping), pool_(pool) {}
  RegisteredPages(const RegisteredPages&) = delete;
  ~RegisteredPages();

  Memory ForUpload(Device& device, const Memory& range) override;

  // Lets go of the pieces that are out of date, or were last read before `time`.
  void ReleaseUnreadSince(Clock::time_point time);

 private:
  struct Piece {
    int64_t staged_bytes = 0;  // Since the last attempt to register it.
    std::optional<Memory> registered;
    Clock::time_point last_read;
  };

  void ReleaseIfChanged();
  bool HasAllPages(int64_t begin, int64_t end) const;
  std::optional<Memory> Register(Device& device, int64_t begin, int64_t bytes) const;

  const int file_;
  const std::span<const std::byte> mapping_;
  Pool& pool_;

  std::mutex mutex_;  // Guards the rest.
  std::optional<int> watch_;
  uint64_t version_ = 0;             // Of the file, from before any of the pieces was registered.
  std::map<int64_t, Piece> pieces_;  // By their first byte.
};

}  // namespace warpfold
