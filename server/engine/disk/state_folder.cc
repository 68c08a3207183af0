#include "server/engine/disk/state_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include "common/reason.h"
#include "common/status.h"
#include "server/log/log.h"

namespace warpfold::disk {
namespace {

namespace fs = std::filesystem;

// Enough for SQLite's write-ahead log and its index, and for a checkpoint.
constexpr int64_t kReserveBytes = 512 << 10;

Path ReservePath(const Path& root) { return root / "reserve"; }
Path DamagedFolder(const Path& root) { return root / "damaged"; }

bool IsDiskFull(const absl::Status& status) { return ReasonOf(status) == Reason::kDiskFull; }

// A file that cannot be removed does no harm, and the next start tries again.
void Remove(const Path& file) {
  std::error_code ignored;
  fs::remove(file, ignored);
}

// A folder that does not exist has none.
absl::StatusOr<std::vector<Path>> FilesIn(const Path& folder) {
  std::vector<Path> files;
  std::error_code error;
  for (fs::directory_iterator file(folder, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    files.push_back(file->path());
  }
  if (!error || error == std::errc::no_such_file_or_directory) return files;
  return SystemError(error.value(), "list", folder);
}

absl::Status WriteFile(const Path& path, const std::string& text) {
  WF_ASSIGN_OR_RETURN(const File file, File::Open(path, O_WRONLY | O_CREAT));
  WF_RETURN_IF_ERROR(file.WriteAt(0, std::as_bytes(std::span(text))));
  return file.Sync();
}

// Keeps the strays of the last two starts that had any. One that cannot be moved stays where it is.
void MoveToUnclaimed(const Path& root, std::span<const int64_t> strays) {
  const Path latest = root / "unclaimed";
  const Path earlier = root / "unclaimed.old";
  std::error_code ignored;
  if (fs::exists(latest, ignored)) {
    fs::remove_all(earlier, ignored);
    fs::rename(latest, earlier, ignored);
  }
  if (!MakeFolder(latest).ok()) return;
  for (const int64_t number : strays) {
    for (const Path& file : {ElementsPath(root, number), LogPath(root, number)}) {
      fs::rename(file, latest / file.filename(), ignored);
    }
  }
  Log(LogLevel::kWarn,
      "files that the catalogue does not name are now in unclaimed/. A crash leaves a few; if "
      "tensors are missing, catalogue.sqlite-wal was damaged, and these are their files",
      {{"tensors", std::ssize(strays)}});
}

absl::StatusOr<Catalogue> OpenCatalogue(const Path& root, bool has_files) {
  WF_ASSIGN_OR_RETURN(std::optional<Catalogue> found, Catalogue::Open(root, /*writable=*/true));
  if (found) return *std::move(found);
  if (has_files) return absl::DataLossError("it is missing or empty, though tensors/ has files");
  WF_RETURN_IF_ERROR(Catalogue::Create(root, {}));
  return OpenCatalogue(root, /*has_files=*/true);
}

absl::Status WithAdvice(const absl::Status& status) {
  if (!absl::IsDataLoss(status)) return status;
  return absl::DataLossError(
      absl::StrCat("the catalogue is damaged: ", status.message(),
                   ". No file was deleted; restore a backup into a new folder"));
}

}  // namespace

absl::StatusOr<File> HoldFolder(const Path& root) {
  WF_RETURN_IF_ERROR(MakeFolder(root));
  WF_ASSIGN_OR_RETURN(File lock, File::Open(root / "lock", O_WRONLY | O_CREAT));
  WF_ASSIGN_OR_RETURN(const bool ours, lock.Lock(LOCK_EX | LOCK_NB));
  if (ours) return lock;
  return absl::FailedPreconditionError(
      "another warpfold-server holds the folder; stop it, or give each server its own");
}

absl::StatusOr<File> HoldFiles(const Path& root) {
  WF_ASSIGN_OR_RETURN(File tensors, File::Open(TensorsFolder(root), O_RDONLY | O_DIRECTORY));
  WF_RETURN_IF_ERROR(tensors.Lock(LOCK_SH).status());
  return tensors;
}

absl::StatusOr<std::unique_ptr<StateFolder>> StateFolder::Open(const Path& root,
                                                               std::vector<Entry>& entries) {
  WF_ASSIGN_OR_RETURN(File lock, HoldFolder(root));
  WF_ASSIGN_OR_RETURN(const std::vector<Path> files, FilesIn(TensorsFolder(root)));
  absl::StatusOr<Catalogue> catalogue = OpenCatalogue(root, !files.empty());
  if (IsDiskFull(catalogue.status())) {
    Remove(ReservePath(root));
    catalogue = OpenCatalogue(root, !files.empty());
  }
  WF_RETURN_IF_ERROR(WithAdvice(catalogue.status()));
  absl::StatusOr<std::vector<Entry>> listed = catalogue->Entries();
  WF_RETURN_IF_ERROR(WithAdvice(listed.status()));
  entries = *std::move(listed);

  WF_RETURN_IF_ERROR(MakeFolder(TensorsFolder(root)));
  WF_RETURN_IF_ERROR(SyncFolder(root));  // The last process may not have come this far.
  WF_ASSIGN_OR_RETURN(File tensors, File::Open(TensorsFolder(root), O_RDONLY | O_DIRECTORY));
  std::unique_ptr<StateFolder> folder(
      new StateFolder(root, std::move(lock), std::move(tensors), *std::move(catalogue)));

  // Numbers start from the clock, so that they also differ from those in damaged/.
  int64_t last = std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  std::set<int64_t> strays;
  for (const Path& file : files) {
    if (const std::optional<int64_t> number = NumberOf(file)) strays.insert(*number);
  }
  if (!strays.empty()) last = std::max(last, *strays.rbegin());
  for (const Entry& entry : entries) {
    last = std::max(last, entry.files.number);
    strays.erase(entry.files.number);
    folder->usage_.bytes += entry.files.bytes();
  }
  folder->usage_.tensors = std::ssize(entries);
  folder->last_number_ = last;
  folder->strays_.assign(strays.begin(), strays.end());
  return folder;
}

StateFolder::Usage StateFolder::usage() const {
  const std::lock_guard lock(mutex_);
  return usage_;
}

// Without its reserve the folder takes no more data, so that the room which that left is for drops.
absl::Status StateFolder::PrepareToWrite() {
  const std::lock_guard lock(mutex_);
  WF_RETURN_IF_ERROR(Settle());
  if (has_reserve_) return absl::OkStatus();
  std::error_code ignored;
  if (std::cmp_not_equal(fs::file_size(ReservePath(root_), ignored), kReserveBytes)) {
    WF_RETURN_IF_ERROR(CheckRoom(root_, kReserveBytes));
    WF_RETURN_IF_ERROR(WriteFile(ReservePath(root_), std::string(kReserveBytes, '\0')));
  }
  has_reserve_ = true;
  return absl::OkStatus();
}

absl::Status StateFolder::Commit(std::span<const Entry> entries, std::span<const Key> erased) {
  std::unique_lock lock(mutex_);
  absl::Status status = CommitLocked(entries, erased);
  lock.unlock();
  CollectGarbage();  // After a failure, this also ends the doubt if it can.
  return status;
}

absl::Status StateFolder::CommitLocked(std::span<const Entry> entries,
                                       std::span<const Key> erased) {
  absl::StatusOr<std::vector<TensorFiles>> replaced = catalogue_.Commit(entries, erased);
  if (IsDiskFull(replaced.status()) && entries.empty()) {
    Remove(ReservePath(root_));
    has_reserve_ = false;
    replaced = catalogue_.Commit(entries, erased);
  }
  in_doubt_ = !replaced.ok();
  if (!replaced.ok()) return replaced.status();

  usage_.tensors += std::ssize(entries) - std::ssize(*replaced);
  for (const Entry& entry : entries) usage_.bytes += entry.files.bytes();
  for (const TensorFiles& files : *replaced) {
    usage_.bytes -= files.bytes();
    const auto uses_them = [&](const Entry& entry) { return entry.files.number == files.number; };
    if (std::ranges::none_of(entries, uses_them)) garbage_.push_back(files.number);
  }
  return absl::OkStatus();
}

absl::Status StateFolder::Settle() { return in_doubt_ ? CommitLocked({}, {}) : absl::OkStatus(); }

// No backup can be reading files that were never committed.
void StateFolder::Abandon(int64_t number) {
  {
    const std::lock_guard lock(mutex_);
    if (in_doubt_) {
      garbage_.push_back(number);
      return;
    }
  }
  Delete(number);
}

// This only gives room back. The next record would be written over these anyway.
void StateFolder::AbandonRecords(const TensorFiles& kept) {
  const std::lock_guard lock(mutex_);
  std::error_code ignored;
  if (!in_doubt_) fs::resize_file(LogPath(root_, kept.number), kept.log.bytes, ignored);
}

absl::Status StateFolder::SetAside(const Entry& entry, const absl::Status& damage) {
  found_damage_ = true;
  WF_RETURN_IF_ERROR(
      MoveToDamaged(entry.files.number,
                    absl::StrCat(Describe(entry.key), ", ", Name(entry.type.dtype), " of shape ",
                                 ShapeToString(entry.type.layout.shape), ": ", damage.message())));
  return Commit({}, {&entry.key, 1});
}

absl::Status StateFolder::MoveToDamaged(int64_t number, const std::string& note) {
  Remove(ReservePath(root_));  // This must work on a full disk. PrepareToWrite makes it again.
  const Path damaged = DamagedFolder(root_);
  WF_RETURN_IF_ERROR(MakeFolder(damaged));
  const Path note_path = damaged / absl::StrCat(number, ".txt");
  Remove(note_path);
  WF_RETURN_IF_ERROR(WriteFile(note_path, note + "\n"));
  for (const Path& file : {ElementsPath(root_, number), LogPath(root_, number)}) {
    std::error_code error;
    fs::rename(file, damaged / file.filename(), error);
    if (error && error != std::errc::no_such_file_or_directory) {
      return SystemError(error.value(), "set aside", file);
    }
  }
  WF_RETURN_IF_ERROR(SyncFolder(damaged));
  return tensors_.Sync();
}

int64_t StateFolder::CountDamaged() const {
  return std::ranges::count(FilesIn(DamagedFolder(root_)).value_or(std::vector<Path>()), ".txt",
                            &Path::extension);
}

// Strays are usually what a crash left. But if SQLite's own log was damaged, it has rolled commits
// back without a word, and they are the tensors' real files. So none is deleted at once.
absl::Status StateFolder::Sweep() {
  const std::vector<int64_t> strays = std::exchange(strays_, {});
  if (found_damage_) {
    for (const int64_t number : strays) {
      WF_RETURN_IF_ERROR(MoveToDamaged(number, "The catalogue did not name these files."));
    }
  } else if (!strays.empty()) {
    std::unique_lock lock(mutex_);
    const bool may_move = Settle().ok() && tensors_.Lock(LOCK_EX | LOCK_NB).value_or(false);
    tensors_.Lock(LOCK_UN).IgnoreError();
    lock.unlock();
    // Otherwise they wait for the next start.
    if (may_move) MoveToUnclaimed(root_, strays);
  }
  PrepareToWrite().IgnoreError();  // A server on a full disk can still read and drop.
  return absl::OkStatus();
}

// A backup that starts after this has looked will read a catalogue without these files.
void StateFolder::CollectGarbage() {
  std::vector<int64_t> garbage;
  {
    const std::lock_guard lock(mutex_);
    if (!Settle().ok() || garbage_.empty() || !tensors_.Lock(LOCK_EX | LOCK_NB).value_or(false))
      return;
    tensors_.Lock(LOCK_UN).IgnoreError();
    garbage.swap(garbage_);
  }
  for (const int64_t number : garbage) Delete(number);
}

void StateFolder::Delete(int64_t number) const {
  Remove(ElementsPath(root_, number));
  Remove(LogPath(root_, number));
}

}  // namespace warpfold::disk
