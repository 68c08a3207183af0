#include "server/engine/regions/region.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <utility>

#include "common/reason.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold {

// What the signal handler knows of a region. A handler can take no lock.
struct Region::Guard {
  std::atomic<bool> taken = false;
  std::atomic<std::byte*> begin = nullptr;
  std::atomic<int64_t> size = 0;
  std::atomic<int64_t> intact = 0;  // From here on, zeros stand in for the object.
};

namespace {

std::array<Region::Guard, kMostRegions> guards;
struct sigaction previous_action;
const int64_t kPageBytes = sysconf(_SC_PAGESIZE);

// Puts zeros in place of the page at `address` and all after it, if they are a region's.
bool Patch(const void* address) {
  for (Region::Guard& guard : guards) {
    std::byte* const begin = guard.begin;
    const int64_t size = guard.size;
    const auto offset = reinterpret_cast<intptr_t>(address) - reinterpret_cast<intptr_t>(begin);
    if (begin == nullptr || offset < 0 || offset >= size || begin != guard.begin) continue;

    const int64_t page = offset / kPageBytes * kPageBytes;
    for (int64_t intact = guard.intact; intact > page;)
      guard.intact.compare_exchange_weak(intact, page);
    return mmap(begin + page, size - page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                0) != MAP_FAILED;
  }
  return false;
}

void OnBusError(int number, siginfo_t* info, void* /*context*/) {
  if (info->si_code == BUS_ADRERR && Patch(info->si_addr)) return;
  sigaction(number, &previous_action, nullptr);
  raise(number);
}

void InstallHandler() {
  struct sigaction action = {};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &previous_action);
}

// Calls visit(page) for each page from byte `begin` to byte `end` that has no memory yet.
template <typename Visit>
void ForEachHole(int file, int64_t begin, int64_t end, Visit visit) {
  while (begin < end) {
    const int64_t hole = lseek(file, begin, SEEK_HOLE);
    if (hole < 0 || hole >= end) break;
    const int64_t data = lseek(file, hole, SEEK_DATA);
    begin = data < 0 ? end : std::min(data, end);
    for (int64_t page = hole / kPageBytes; page < CeilDiv(begin, kPageBytes); ++page) visit(page);
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Region>> Region::Map(const std::string& name, Budget& budget,
                                                          RegisteredPages::Pool* pool) {
  static std::once_flag installed;
  std::call_once(installed, InstallHandler);

  const std::string failure = absl::StrCat("cannot map shared memory ", Quoted(name));
  // Opening a pipe of that name must not wait for a writer.
  const int file = shm_open(("/" + name).c_str(), O_RDONLY | O_NONBLOCK, 0);
  if (file < 0) return absl::ErrnoToStatus(errno, failure);
  std::shared_ptr<Region> region(new Region(name, file, budget));

  struct stat facts = {};
  if (fstat(file, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_size == 0) {
    return Invalid(failure, ": it is empty; give it a size first");
  }
  constexpr int64_t kTableEntryBytes = 8;
  WF_RETURN_IF_ERROR(
      Within(failure, region->page_tables_.Grow(facts.st_size / kPageBytes * kTableEntryBytes)));
  void* const pages = mmap(nullptr, facts.st_size, PROT_READ, MAP_SHARED, file, 0);
  if (pages == MAP_FAILED) return absl::ErrnoToStatus(errno, failure);
  region->bytes_ = {static_cast<std::byte*>(pages), static_cast<size_t>(facts.st_size)};

  const auto guard = std::ranges::find_if(guards, [](Guard& g) { return !g.taken.exchange(true); });
  if (guard == guards.end()) {
    return Failure(Reason::kOverloaded, failure, ": ", kMostRegions,
                   " regions are mapped, which is the limit");
  }
  region->guard_ = &*guard;
  guard->size = guard->intact = facts.st_size;
  guard->begin = region->bytes_.data();
  if (pool != nullptr) {
    region->registered_pages_ = std::make_unique<RegisteredPages>(file, region->bytes_, *pool);
  }
  return region;
}

Region::~Region() {
  registered_pages_.reset();
  if (guard_ != nullptr) {
    guard_->begin = nullptr;
    guard_->taken = false;
  }
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
  close(file_);
}

absl::Status Region::PrepareToRead(int64_t begin, int64_t end) const {
  constexpr int64_t kBlockBytes = 512;  // The unit of st_blocks.
  WF_ASSIGN_OR_RETURN(const struct stat facts, StatIfIntact(end));
  if (facts.st_blocks * kBlockBytes >= facts.st_size) return absl::OkStatus();

  const std::lock_guard lock(mutex_);
  charged_pages_.resize(CeilDiv(std::ssize(bytes_), kPageBytes));
  int64_t new_pages = 0;
  ForEachHole(file_, begin, end, [&](int64_t page) { new_pages += charged_pages_[page] ? 0 : 1; });
  if (const absl::Status status = filled_holes_.Grow(new_pages * kPageBytes); !status.ok()) {
    return Within(absl::StrCat("reading what nobody has written in region ", Quoted(name_)),
                  status);
  }
  ForEachHole(file_, begin, end, [&](int64_t page) { charged_pages_[page] = true; });
  return absl::OkStatus();
}

bool Region::HasOwner() const {
  if (flock(file_, LOCK_SH | LOCK_NB) != 0) return true;
  flock(file_, LOCK_UN);
  return false;
}

void Region::Unlink() const {
  const std::string path = "/" + name_;
  const int file = shm_open(path.c_str(), O_RDONLY | O_NONBLOCK, 0);
  if (file < 0) return;
  struct stat ours = {};
  struct stat named = {};
  if (fstat(file_, &ours) == 0 && fstat(file, &named) == 0 && ours.st_ino == named.st_ino) {
    shm_unlink(path.c_str());
  }
  close(file);
}

absl::Status Region::CheckIntact(int64_t end) const { return StatIfIntact(end).status(); }

// Reading past the end within the last page gives zeros and no signal, so the size counts too.
absl::StatusOr<struct stat> Region::StatIfIntact(int64_t end) const {
  struct stat facts = {};
  if (fstat(file_, &facts) == 0 && end <= std::min<int64_t>(facts.st_size, guard_->intact)) {
    return facts;
  }
  return absl::FailedPreconditionError(
      absl::StrCat("region ", Quoted(name_), " has shrunk below the ", end,
                   " bytes that the call reads; register it again"));
}

}  // namespace warpfold
