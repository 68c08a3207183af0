// The folder that --state-dir names, as the one server that holds it sees it.
//
//   catalogue.sqlite   the tensors, and the length and checksum of each of their files
//   tensors/           those files
//   damaged/           files that were set aside, each tensor's with a note that says why
//   unclaimed/         files that no entry named at a start; unclaimed.old/ has those before
//   lock               locked by the server
//   reserve            takes up room that is given back when a drop finds the disk full
//
// A change first writes and syncs new files, or new records at the end of logs. Then it commits the
// catalogue, and only then deletes the files that it replaced. So the catalogue never names a byte
// that could be lost or rewritten, and a crash can leave only garbage, which the next start
// clears.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "server/engine/disk/catalogue.h"

namespace warpfold::disk {

// Keeps servers away from a folder for as long as the result is open. Makes the folder if need be.
absl::StatusOr<File> HoldFolder(const Path& root);

// Keeps the server from deleting any tensor's file for as long as the result is open.
absl::StatusOr<File> HoldFiles(const Path& root);

// Safe to share between threads. Only one at a time may be changing any one tensor.
class StateFolder {
 public:
  struct Usage {
    int64_t tensors = 0;
    int64_t bytes = 0;  // Of their files.
  };

  // Makes it if there is none. Gives its tensors in `entries`.
  static absl::StatusOr<std::unique_ptr<StateFolder>> Open(const Path& root,
                                                           std::vector<Entry>& entries);

  const Path& root() const { return root_; }
  Usage usage() const;

  // For the files of a new tensor.
  int64_t NewNumber() { return ++last_number_; }

  // Comes before a change writes to any file.
  absl::Status PrepareToWrite();

  // As in Catalogue. It then deletes the files that were replaced. One that only erases works even
  // on a full disk.
  absl::Status Commit(std::span<const Entry> entries, std::span<const Key> erased);

  // These take back what a change wrote before it failed: new files, or records after `kept`.
  void Abandon(int64_t number);
  void AbandonRecords(const TensorFiles& kept);

  // Moves a tensor's files to damaged/, and erases its entry.
  absl::Status SetAside(const Entry& entry, const absl::Status& damage);

  // The number of notes in damaged/.
  int64_t CountDamaged() const;

  // Comes once, after the last SetAside. It moves away the files that no entry named at the start.
  absl::Status Sweep();

  // Deletes garbage, unless a backup is reading. Call it now and then.
  void CollectGarbage();

 private:
  StateFolder(Path root, File lock, File tensors, Catalogue catalogue)
      : root_(std::move(root)),
        lock_(std::move(lock)),
        tensors_(std::move(tensors)),
        catalogue_(std::move(catalogue)) {}

  absl::Status MoveToDamaged(int64_t number, const std::string& note);
  void Delete(int64_t number) const;

  // These need the mutex.
  absl::Status CommitLocked(std::span<const Entry> entries, std::span<const Key> erased);
  absl::Status Settle();

  const Path root_;
  const File lock_;
  const File tensors_;  // The folder, which HoldFiles locks.
  std::atomic<int64_t> last_number_ = 0;
  std::vector<int64_t> strays_;  // Files that no entry named at the start.
  bool found_damage_ = false;

  mutable std::mutex mutex_;  // Guards the rest.
  Catalogue catalogue_;
  Usage usage_;
  std::vector<int64_t> garbage_;
  bool has_reserve_ = false;

  // Whether the next start might find another catalogue than this process does. That is so after a
  // commit has failed, until one succeeds. It is also so at first, since the last process may have
  // been killed before it synced. Meanwhile no file may be deleted, and no log written over.
  bool in_doubt_ = true;
};

}  // namespace warpfold::disk
