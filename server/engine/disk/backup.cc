#include "server/engine/disk/backup.h"

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "common/text.h"
#include "server/engine/disk/file_writer.h"
#include "server/engine/disk/state_folder.h"

namespace warpfold::disk {
namespace {

namespace fs = std::filesystem;

absl::Status CopyFile(const Path& from, const Path& to, const Digest& digest,
                      std::span<std::byte> buffer) {
  if (digest.bytes == 0) return absl::OkStatus();
  WF_ASSIGN_OR_RETURN(FileReader reader, FileReader::Open(from, digest));
  WF_ASSIGN_OR_RETURN(FileWriter writer, FileWriter::Open(to));
  WF_RETURN_IF_ERROR(reader.ReadRest(buffer, std::bind_front(&FileWriter::Write, &writer)));
  return writer.Sync();
}

absl::Status CopyFiles(const Path& from, const Path& to, const TensorFiles& files,
                       std::span<std::byte> buffer) {
  const int64_t number = files.number;
  absl::Status status =
      CopyFile(ElementsPath(from, number), ElementsPath(to, number), files.elements, buffer);
  if (status.ok()) status = CopyFile(LogPath(from, number), LogPath(to, number), files.log, buffer);
  if (!status.ok()) {
    std::error_code ignored;
    fs::remove(ElementsPath(to, number), ignored);
    fs::remove(LogPath(to, number), ignored);
  }
  return status;
}

// The entries at one moment, whose files stay for as long as this does.
struct Snapshot {
  File held;
  std::vector<Entry> entries;
};

absl::StatusOr<Snapshot> TakeSnapshot(const Path& root) {
  WF_ASSIGN_OR_RETURN(std::optional<Catalogue> catalogue,
                      Catalogue::Open(root, /*writable=*/false));
  if (!catalogue)
    return absl::NotFoundError("it has no catalogue, so it is not a whole state folder");
  WF_ASSIGN_OR_RETURN(File held, HoldFiles(root));
  WF_ASSIGN_OR_RETURN(std::vector<Entry> entries, catalogue->Entries());
  return Snapshot{std::move(held), std::move(entries)};
}

absl::StatusOr<Copied> WriteCopy(const Path& from, const Snapshot& snapshot, const Path& to) {
  WF_ASSIGN_OR_RETURN(const File lock, HoldFolder(to));
  std::error_code ignored;
  if (fs::exists(CataloguePath(to), ignored) || fs::exists(TensorsFolder(to), ignored)) {
    return absl::FailedPreconditionError(
        "it holds state already, which is never overwritten; give a new folder");
  }
  int64_t bytes = 0;
  for (const Entry& entry : snapshot.entries) bytes += entry.files.bytes();
  WF_RETURN_IF_ERROR(CheckRoom(to, bytes));

  absl::Cleanup take_back = [&] {
    fs::remove(CataloguePath(to), ignored);
    fs::remove_all(TensorsFolder(to), ignored);
  };
  WF_RETURN_IF_ERROR(MakeFolder(TensorsFolder(to)));
  Copied copied;
  std::vector<Entry> entries;
  std::vector<std::byte> buffer(kRecordBytes);
  for (const Entry& entry : snapshot.entries) {
    const absl::Status status =
        Within(Describe(entry.key), CopyFiles(from, to, entry.files, buffer));
    if (absl::IsDataLoss(status)) {
      copied.left_out.emplace_back(status.message());
      continue;
    }
    WF_RETURN_IF_ERROR(status);
    entries.push_back(entry);
    ++copied.tensors;
    copied.bytes += entry.files.bytes();
  }
  WF_RETURN_IF_ERROR(SyncFolder(TensorsFolder(to)));
  WF_RETURN_IF_ERROR(Catalogue::Create(to, entries));
  std::move(take_back).Cancel();
  return copied;
}

}  // namespace

absl::StatusOr<Copied> CopyStateFolder(const std::string& from, const std::string& to,
                                       bool restoring) {
  WF_ASSIGN_OR_RETURN(Snapshot snapshot, Within("reading " + Quoted(from), TakeSnapshot(from)));
  // Ids are nanoseconds of the wall clock, as versions are.
  uint64_t id = std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
  for (Entry& entry : snapshot.entries) {
    if (restoring && entry.running_spec) entry.id = ++id;
  }
  return Within("writing " + Quoted(to), WriteCopy(from, snapshot, to));
}

}  // namespace warpfold::disk
