#include "server/engine/regions/registered_pages.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

namespace warpfold {
namespace {

// Smaller copies are always staged. They would gain little, and the driver may do the smallest with
// the CPU, which would fault if the object had just shrunk.
constexpr int64_t kFewestBytes = int64_t{128} << 10;

struct ChargedRegistration {
  Charge pinned;
  Charge page_tables;
  std::shared_ptr<void> registration;
};

}  // namespace

RegisteredPages::~RegisteredPages() {
  if (watch_) pool_.watcher.Stop(*watch_);
}

Memory RegisteredPages::ForUpload(Device& device, const Memory& range) {
  const auto offset = static_cast<int64_t>(range.address - std::bit_cast<Address>(mapping_.data()));
  const int64_t begin = offset / kPieceBytes * kPieceBytes;
  const int64_t piece_bytes = std::min(kPieceBytes, std::ssize(mapping_) - begin);
  Memory part = range.Slice(0, std::min(range.bytes, begin + piece_bytes - offset));
  if (part.bytes < kFewestBytes) return part;

  const std::lock_guard lock(mutex_);
  if (!watch_) watch_ = pool_.watcher.Start(file_);
  if (!watch_) return part;
  ReleaseIfChanged();
  Piece& piece = pieces_[begin];
  piece.last_read = Clock::now();
  if (!piece.registered && piece.staged_bytes >= piece_bytes) {
    piece.staged_bytes = 0;
    piece.registered = Register(device, begin, piece_bytes);
  }
  if (piece.registered) return piece.registered->Slice(offset - begin, part.bytes);
  piece.staged_bytes += part.bytes;
  return part;
}

void RegisteredPages::ReleaseUnreadSince(Clock::time_point time) {
  const std::lock_guard lock(mutex_);
  if (pieces_.empty()) return;
  ReleaseIfChanged();
  std::erase_if(pieces_, [&](const auto& entry) { return entry.second.last_read < time; });
}

void RegisteredPages::ReleaseIfChanged() {
  const uint64_t version = pool_.watcher.Version(*watch_);
  if (std::exchange(version_, version) != version) pieces_.clear();
}

// Pinning a page that nobody has written would allocate it, and bill it to this process.
bool RegisteredPages::HasAllPages(int64_t begin, int64_t end) const {
  constexpr int64_t kBlockBytes = 512;  // The unit of st_blocks.
  struct stat facts = {};
  return fstat(file_, &facts) == 0 && facts.st_size >= end &&
         (facts.st_blocks * kBlockBytes >= facts.st_size || lseek(file_, begin, SEEK_HOLE) >= end);
}

std::optional<Memory> RegisteredPages::Register(Device& device, int64_t begin,
                                                int64_t bytes) const {
  constexpr int64_t kBytesForEachTableByte = 512;
  const auto charged =
      std::make_shared<ChargedRegistration>(Charge(pool_.pinned), Charge(pool_.page_tables));
  if (!charged->pinned.Grow(bytes).ok() ||
      !charged->page_tables.Grow(bytes / kBytesForEachTableByte).ok() ||
      !HasAllPages(begin, begin + bytes)) {
    return std::nullopt;
  }
  std::optional<Memory> memory = device.Register(file_, begin, bytes);
  if (memory) charged->registration = std::exchange(memory->owner, charged);
  return memory;
}

}  // namespace warpfold
