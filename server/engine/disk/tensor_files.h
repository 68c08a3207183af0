// The two files of a persistent tensor, and their formats.
//
// NUMBER.safetensors has its elements as they were at some time, under the key "tensor". NUMBER.log
// has the writes and appends since then. Each record there is a view and the elements that it then
// had, in row-major order. The view is in 64-bit little-endian integers: its rank, its offset, its
// extents and its strides. Offsets and strides count elements.
//
// So replaying a record does no harm if the elements had it already.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/tensor.h"
#include "server/engine/disk/file.h"

namespace warpfold::disk {

// What the catalogue knows of them. The log may go on past its digest, with records that were never
// committed, and need not exist while that is empty.
struct TensorFiles {
  int64_t number = 0;
  Digest elements;
  Digest log;
  int64_t log_records = 0;

  int64_t bytes() const { return elements.bytes + log.bytes; }
};

// The most that a record's elements may take. It is also a good size for any buffer.
inline constexpr int64_t kRecordBytes = int64_t{1} << 20;

// `root` is a state folder.
Path TensorsFolder(const Path& root);
Path ElementsPath(const Path& root, int64_t number);
Path LogPath(const Path& root, int64_t number);

// The number of a file in the tensors' folder, or nothing if its name is of neither kind.
std::optional<int64_t> NumberOf(const Path& file);

// What comes before the elements of a dense tensor, and before those of a record.
std::string SafetensorsHeader(const TensorType& type);
std::string RecordHeader(const Layout& view);

// These leave the reader at the elements.
absl::Status SkipSafetensorsHeader(FileReader& reader);
absl::StatusOr<Layout> ReadRecordHeader(FileReader& reader);

}  // namespace warpfold::disk
