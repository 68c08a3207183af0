#include "server/engine/disk/database.h"

#include <sqlite3.h>

#include <cerrno>
#include <utility>

#include "common/status.h"
#include "server/base/overloaded.h"

namespace warpfold::disk {
namespace {

// For another process that is recovering the database or closing it.
constexpr int kBusyMilliseconds = 30'000;

int Bind(sqlite3_stmt* statement, int place, const Value& value) {
  return std::visit(
      Overloaded{[&](std::monostate) { return sqlite3_bind_null(statement, place); },
                 [&](int64_t number) { return sqlite3_bind_int64(statement, place, number); },
                 [&](const std::string& text) {
                   return sqlite3_bind_text64(statement, place, text.data(), text.size(),
                                              SQLITE_STATIC, SQLITE_UTF8);
                 },
                 [&](const Blob& blob) {
                   return sqlite3_bind_blob64(statement, place, blob.bytes.data(),
                                              blob.bytes.size(), SQLITE_STATIC);
                 }},
      value);
}

Value ColumnOf(sqlite3_stmt* statement, int column) {
  const int type = sqlite3_column_type(statement, column);
  if (type == SQLITE_NULL) return {};
  if (type == SQLITE_INTEGER) return int64_t{sqlite3_column_int64(statement, column)};
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement, column));
  std::string bytes(data, data + sqlite3_column_bytes(statement, column));
  return type == SQLITE_BLOB ? Value(Blob{std::move(bytes)}) : Value(std::move(bytes));
}

}  // namespace

void Database::Close::operator()(sqlite3* connection) const { sqlite3_close(connection); }

absl::StatusOr<Database> Database::Open(const Path& path, bool writable) {
  Database database;
  database.path_ = path;
  sqlite3* connection = nullptr;
  // SQLite may take a relative name that starts with "file:" for a URI.
  const int result =
      sqlite3_open_v2((Path(".") / path).c_str(), &connection,
                      writable ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY, nullptr);
  database.connection_.reset(connection);
  if (result != SQLITE_OK) return database.LastError();
  // SQLite opens for reading what it may not write.
  if (writable && sqlite3_db_readonly(connection, "main") == 1)
    return SystemError(EACCES, "write", path);
  sqlite3_busy_timeout(connection, kBusyMilliseconds);
  // The write-ahead log keeps its room after a stop, so that the next start works on a full disk.
  int keep = 1;
  sqlite3_file_control(connection, "main", SQLITE_FCNTL_PERSIST_WAL, &keep);
  return database;
}

absl::StatusOr<std::vector<Row>> Database::Query(const std::string& sql,
                                                 std::span<const Value> values) {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &statement, nullptr) != SQLITE_OK) {
    return LastError();
  }
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(statement, sqlite3_finalize);
  for (int place = 0; const Value& value : values) {
    if (Bind(statement, ++place, value) != SQLITE_OK) return LastError();
  }
  std::vector<Row> rows;
  while (true) {
    errno = 0;
    const int result = sqlite3_step(statement);
    if (result == SQLITE_DONE) return rows;
    if (result != SQLITE_ROW) return LastError();
    Row& row = rows.emplace_back();
    for (int column = 0; column < sqlite3_column_count(statement); ++column) {
      row.push_back(ColumnOf(statement, column));
    }
  }
}

absl::Status Database::Transact(absl::FunctionRef<absl::Status()> body) {
  absl::Status status = Query("BEGIN IMMEDIATE").status();
  if (status.ok()) status = body();
  if (status.ok()) status = Query("COMMIT").status();
  // This fails if SQLite has rolled back already, as it does after some errors.
  if (!status.ok()) Query("ROLLBACK").IgnoreError();
  return status;
}

// sqlite3_system_errno would not do: in SQLite 3.40 a commit that fails leaves it at 0.
absl::Status Database::LastError() const {
  const int last_errno = errno;
  const int code = sqlite3_errcode(connection_.get());
  const int error = code == SQLITE_FULL ? ENOSPC : last_errno;
  if (code == SQLITE_FULL || ((code == SQLITE_IOERR || code == SQLITE_CANTOPEN) && error != 0)) {
    return SystemError(error, "use", path_);
  }
  const std::string message =
      absl::StrCat(path_.filename().string(), ": ", sqlite3_errmsg(connection_.get()));
  const bool damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB;
  return damaged ? absl::DataLossError(message) : absl::InternalError(message);
}

}  // namespace warpfold::disk
