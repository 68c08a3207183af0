// A connection to an SQLite database.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/engine/disk/file.h"

struct sqlite3;

namespace warpfold::disk {

struct Blob {
  std::string bytes;
};

using Value = std::variant<std::monostate, int64_t, std::string, Blob>;
using Row = std::vector<Value>;

// For one thread at a time.
class Database {
 public:
  // The file must exist. An empty one is an empty database.
  static absl::StatusOr<Database> Open(const Path& path, bool writable);

  // Runs one statement, with `values` for its question marks.
  absl::StatusOr<std::vector<Row>> Query(const std::string& sql,
                                         std::span<const Value> values = {});

  // Commits what `body` does, unless it fails. A commit that fails in its sync is undone for this
  // connection, but the next process may still find it, unless another commit has followed.
  absl::Status Transact(absl::FunctionRef<absl::Status()> body);

 private:
  struct Close {
    void operator()(sqlite3* connection) const;
  };

  absl::Status LastError() const;

  Path path_;
  std::unique_ptr<sqlite3, Close> connection_;
};

}  // namespace warpfold::disk
