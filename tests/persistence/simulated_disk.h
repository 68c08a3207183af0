// A disk that can fail, and that knows what a loss of power would leave on it.
//
// Linking this replaces the C library's functions that write, sync and rename, for the engine and
// for SQLite alike. Files are really written, but nothing is really synced.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace warpfold::test {

// The contents of files, and null for folders, by their paths within the disk.
using Image = std::map<std::filesystem::path, std::shared_ptr<const std::string>>;

// Replaces all that `root` holds.
void WriteImage(const std::filesystem::path& root, const Image& image);

struct Fault {
  int operation = 0;  // Writes, syncs and renames are counted from 0.
  int error = 0;
  bool lasts = false;  // Whether all later ones fail too, until Mend.
};

// Only one may exist at a time. Safe to share between threads.
class SimulatedDisk {
 public:
  enum Operation { kWrite, kSync, kRename };

  // `root` starts with `image`, all of it synced. A sync that fails with EIO has still done its
  // work, unless the disk was failing already.
  SimulatedDisk(std::filesystem::path root, const Image& image, std::optional<Fault> fault);
  SimulatedDisk(const SimulatedDisk&) = delete;
  ~SimulatedDisk();

  void Mend();
  bool has_failed() const;

  // So far. Each is the kind of operation and the extension of its file, such as "sync .log".
  std::vector<std::string> operations() const;

  // What a loss of power could leave now. Data that was not synced is gone. Names that were not
  // synced are gone in one image, and kept in the other.
  std::set<Image> Crashes();

  // The Crashes from before each operation since the last call.
  std::set<Image> TakeEarlierCrashes();

  // For the replaced functions: does `real`, or fails with errno set.
  static ssize_t Intercept(Operation operation, const std::filesystem::path& path,
                           const std::function<ssize_t()>& real);

 private:
  struct Name {
    ino_t inode = 0;
    bool is_folder = false;
  };
  using Names = std::map<std::filesystem::path, Name>;

  // These need the mutex.
  Names List(const std::filesystem::path& folder);
  std::optional<Name> Hold(const std::filesystem::path& path);
  void Sync(const std::filesystem::path& path);
  void AddToImage(const std::filesystem::path& folder, bool synced_names, Image& image);
  std::set<Image> CrashesLocked();

  const std::filesystem::path root_;
  std::optional<Fault> fault_;
  bool has_failed_ = false;
  std::vector<std::string> operations_;
  std::set<Image> earlier_crashes_;
  std::map<ino_t, int> held_;  // Open files, so that no inode's number is used again.
  std::map<ino_t, std::shared_ptr<const std::string>> synced_contents_;
  std::map<std::filesystem::path, Names> synced_names_;
};

}  // namespace warpfold::test
