// The list of persistent tensors, in SQLite. A change to it is the moment of commit.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "server/engine/disk/database.h"
#include "server/engine/disk/tensor_files.h"

namespace warpfold::disk {

// Of the whole state folder. Raise it for any change that an earlier release would misread.
inline constexpr int64_t kFormatVersion = 1;

Path CataloguePath(const Path& root);

struct Key {
  std::string space;  // The namespace.
  std::string name;
};

// All there is to know of a persistent tensor but its elements.
struct Entry {
  Key key;
  std::string device;
  TensorType type;  // Dense.
  int64_t capacity_rows = 0;
  int64_t capacity_bytes = 0;
  uint64_t version = 0;
  uint64_t id = 0;
  std::optional<int64_t> expiry;            // In nanoseconds of Unix time.
  std::optional<std::string> running_spec;  // A serialised warpfold.v1.RunningSpec.
  TensorFiles files;
};

// "tensor 'x' of namespace 'default'".
std::string Describe(const Key& key);

// For one thread at a time.
class Catalogue {
 public:
  // Makes the catalogue of a folder that has none, in one file and one commit.
  static absl::Status Create(const Path& root, std::span<const Entry> entries);

  // Gives nothing if the folder has none. Refuses one of a later format, and leaves it as it is.
  // Other processes can read it while one has it writable.
  static absl::StatusOr<std::optional<Catalogue>> Open(const Path& root, bool writable);

  // As they are at one moment. DATA_LOSS if any part of the catalogue is damaged.
  absl::StatusOr<std::vector<Entry>> Entries();

  // Adds or replaces `entries`, and erases the others that are named, all at once. Gives the files
  // of the entries that were there. It writes and syncs even if it is given nothing.
  absl::StatusOr<std::vector<TensorFiles>> Commit(std::span<const Entry> entries,
                                                  std::span<const Key> erased);

 private:
  explicit Catalogue(Database database) : database_(std::move(database)) {}

  Database database_;
};

}  // namespace warpfold::disk
