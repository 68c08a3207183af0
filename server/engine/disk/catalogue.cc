#include "server/engine/disk/catalogue.h"

#include <fcntl.h>

#include <system_error>
#include <variant>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "common/text.h"
#include "server/base/overloaded.h"
#include "server/engine/state/checksum.h"

namespace warpfold::disk {
namespace {

constexpr const char* kSchema = R"(CREATE TABLE tensors (
  namespace TEXT NOT NULL,
  name TEXT NOT NULL,
  device TEXT NOT NULL,
  dtype TEXT NOT NULL,
  shape TEXT NOT NULL,              -- The extents, with commas between them.
  capacity_rows INTEGER NOT NULL,
  capacity_bytes INTEGER NOT NULL,
  version INTEGER NOT NULL,
  id INTEGER NOT NULL,
  expiry INTEGER,                   -- In nanoseconds of Unix time.
  running_spec BLOB,                -- A warpfold.v1.RunningSpec.
  file INTEGER NOT NULL,            -- The number in the names of its two files.
  file_bytes INTEGER NOT NULL,
  file_crc32c INTEGER NOT NULL,
  log_bytes INTEGER NOT NULL,
  log_crc32c INTEGER NOT NULL,
  log_records INTEGER NOT NULL,
  row_crc32c INTEGER NOT NULL,      -- Of the columns above. SQLite keeps no checksums.
  PRIMARY KEY (namespace, name)
) STRICT, WITHOUT ROWID)";

// In that order.
enum Column : uint8_t {
  kNamespace,
  kName,
  kDevice,
  kDType,
  kShape,
  kCapacityRows,
  kCapacityBytes,
  kVersion,
  kId,
  kExpiry,
  kRunningSpec,
  kFile,
  kFileBytes,
  kFileCrc,
  kLogBytes,
  kLogCrc,
  kLogRecords,
  kRowCrc,
  kColumns
};

// The write-ahead log is used again after this many pages, so that a commit seldom needs new room.
constexpr int kCheckpointPages = 32;

int64_t ChecksumOf(std::span<const Value> values) {
  std::string text;
  const auto add = [&](const char* kind, const std::string& bytes) {
    absl::StrAppend(&text, kind, bytes.size(), ":", bytes);
  };
  for (const Value& value : values) {
    std::visit(Overloaded{[&](std::monostate) { add("n", ""); },
                          [&](int64_t number) { add("i", absl::StrCat(number)); },
                          [&](const std::string& string) { add("t", string); },
                          [&](const Blob& blob) { add("b", blob.bytes); }},
               value);
  }
  return Crc32c(std::as_bytes(std::span(text)));
}

Row RowOf(const Entry& entry) {
  const TensorFiles& files = entry.files;
  Row row = {entry.key.space,
             entry.key.name,
             entry.device,
             std::string(Name(entry.type.dtype)),
             absl::StrJoin(entry.type.layout.shape, ","),
             entry.capacity_rows,
             entry.capacity_bytes,
             static_cast<int64_t>(entry.version),
             static_cast<int64_t>(entry.id),
             entry.expiry ? Value(*entry.expiry) : Value(),
             entry.running_spec ? Value(Blob{*entry.running_spec}) : Value(),
             files.number,
             files.elements.bytes,
             int64_t{files.elements.crc},
             files.log.bytes,
             int64_t{files.log.crc},
             files.log_records};
  row.emplace_back(ChecksumOf(row));
  return row;
}

// Null if the column holds another type, as it can in a damaged row.
template <typename T>
const T* Cell(const Row& row, size_t column) {
  return column < row.size() ? std::get_if<T>(&row[column]) : nullptr;
}

template <typename T>
T CellOrZero(const Row& row, size_t column) {
  return Cell<T>(row, column) != nullptr ? *Cell<T>(row, column) : T();
}

TensorFiles FilesOf(const Row& row) {
  const auto number = [&](Column column) { return CellOrZero<int64_t>(row, column); };
  return {number(kFile),
          {number(kFileBytes), static_cast<uint32_t>(number(kFileCrc))},
          {number(kLogBytes), static_cast<uint32_t>(number(kLogCrc))},
          number(kLogRecords)};
}

absl::StatusOr<Entry> EntryOf(const Row& row) {
  const auto text = [&](Column column) { return CellOrZero<std::string>(row, column); };
  const auto number = [&](Column column) { return CellOrZero<int64_t>(row, column); };
  Entry entry = {.key = {text(kNamespace), text(kName)},
                 .device = text(kDevice),
                 .capacity_rows = number(kCapacityRows),
                 .capacity_bytes = number(kCapacityBytes),
                 .version = static_cast<uint64_t>(number(kVersion)),
                 .id = static_cast<uint64_t>(number(kId)),
                 .files = FilesOf(row)};
  if (const auto* expiry = Cell<int64_t>(row, kExpiry)) entry.expiry = *expiry;
  if (const auto* spec = Cell<Blob>(row, kRunningSpec)) entry.running_spec = spec->bytes;

  const absl::StatusOr<DType> dtype = ParseDType(text(kDType));
  bool sound = row.size() == kColumns && dtype.ok() &&
               number(kRowCrc) == ChecksumOf(std::span(row).first(kRowCrc));
  const std::string shape = text(kShape);
  for (const absl::string_view extent : absl::StrSplit(shape, ',', absl::SkipEmpty())) {
    sound = sound && absl::SimpleAtoi(extent, &entry.type.layout.shape.emplace_back());
  }
  if (!sound) {
    return absl::DataLossError(
        absl::StrCat("the row for ", Describe(entry.key), " fails its checksum"));
  }
  entry.type.dtype = *dtype;
  return entry;
}

absl::Status Insert(Database& database, std::span<const Entry> entries) {
  const std::string sql =
      absl::StrCat("INSERT INTO tensors VALUES (",
                   absl::StrJoin(std::vector<std::string>(kColumns, "?"), ","), ")");
  for (const Entry& entry : entries) WF_RETURN_IF_ERROR(database.Query(sql, RowOf(entry)).status());
  return absl::OkStatus();
}

absl::Status WriteVersion(Database& database) {
  return database.Query(absl::StrCat("PRAGMA user_version = ", kFormatVersion)).status();
}

}  // namespace

Path CataloguePath(const Path& root) { return root / "catalogue.sqlite"; }

std::string Describe(const Key& key) {
  return absl::StrCat("tensor ", Quoted(key.name), " of namespace ", Quoted(key.space));
}

absl::Status Catalogue::Create(const Path& root, std::span<const Entry> entries) {
  // SQLite would let everyone read a file that it made.
  WF_RETURN_IF_ERROR(File::Open(CataloguePath(root), O_WRONLY | O_CREAT).status());
  WF_ASSIGN_OR_RETURN(Database database, Database::Open(CataloguePath(root), /*writable=*/true));
  WF_RETURN_IF_ERROR(database.Query("PRAGMA synchronous = FULL").status());
  WF_RETURN_IF_ERROR(database.Transact([&] {
    WF_RETURN_IF_ERROR(database.Query(kSchema).status());
    WF_RETURN_IF_ERROR(Insert(database, entries));
    return WriteVersion(database);
  }));
  return SyncFolder(root);
}

absl::StatusOr<std::optional<Catalogue>> Catalogue::Open(const Path& root, bool writable) {
  std::error_code error;
  if (!std::filesystem::exists(CataloguePath(root), error) && !error) return std::nullopt;
  WF_ASSIGN_OR_RETURN(Database database, Database::Open(CataloguePath(root), writable));
  WF_ASSIGN_OR_RETURN(const std::vector<Row> rows, database.Query("PRAGMA user_version"));
  const auto version = CellOrZero<int64_t>(rows.front(), 0);
  if (version == 0) return std::nullopt;  // Its first commit did not finish.
  if (version != kFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the folder has format ", version, ", from a later release; this one reads format ",
        kFormatVersion, ". Run that release, or restore a backup from before the upgrade"));
  }
  if (writable) {
    WF_RETURN_IF_ERROR(database.Query("PRAGMA synchronous = FULL").status());
    WF_RETURN_IF_ERROR(database.Query("PRAGMA journal_mode = WAL").status());
    WF_RETURN_IF_ERROR(
        database.Query(absl::StrCat("PRAGMA wal_autocheckpoint = ", kCheckpointPages)).status());
  }
  return Catalogue(std::move(database));
}

absl::StatusOr<std::vector<Entry>> Catalogue::Entries() {
  WF_ASSIGN_OR_RETURN(const std::vector<Row> faults, database_.Query("PRAGMA integrity_check(1)"));
  if (const auto fault = CellOrZero<std::string>(faults.front(), 0); fault != "ok") {
    return absl::DataLossError(absl::StrCat("SQLite finds a fault: ", Quoted(fault)));
  }
  WF_ASSIGN_OR_RETURN(const std::vector<Row> rows, database_.Query("SELECT * FROM tensors"));
  std::vector<Entry> entries;
  for (const Row& row : rows) {
    WF_ASSIGN_OR_RETURN(entries.emplace_back(), EntryOf(row));
  }
  return entries;
}

absl::StatusOr<std::vector<TensorFiles>> Catalogue::Commit(std::span<const Entry> entries,
                                                           std::span<const Key> erased) {
  std::vector<TensorFiles> replaced;
  const auto erase = [&](const Key& key) {
    WF_ASSIGN_OR_RETURN(
        const std::vector<Row> rows,
        database_.Query("DELETE FROM tensors WHERE namespace = ? AND name = ? RETURNING *",
                        Row{key.space, key.name}));
    for (const Row& row : rows) replaced.push_back(FilesOf(row));
    return absl::OkStatus();
  };
  WF_RETURN_IF_ERROR(database_.Transact([&] {
    for (const Key& key : erased) WF_RETURN_IF_ERROR(erase(key));
    for (const Entry& entry : entries) WF_RETURN_IF_ERROR(erase(entry.key));
    const bool unchanged = entries.empty() && replaced.empty();
    return unchanged ? WriteVersion(database_) : Insert(database_, entries);
  }));
  return replaced;
}

}  // namespace warpfold::disk
