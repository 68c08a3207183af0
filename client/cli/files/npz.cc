#include "client/cli/files/npz.h"

#include <zip.h>

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "client/cli/files/npy.h"
#include "client/cli/files/spool.h"
#include "common/status.h"

namespace warpfold::cli {
namespace {

constexpr std::string_view kEntrySuffix = ".npy";

struct ZipDeleter {
  void operator()(zip_t* archive) const { zip_discard(archive); }
  void operator()(zip_file_t* entry) const { zip_fclose(entry); }
  void operator()(zip_source_t* source) const { zip_source_free(source); }
};
template <typename Handle>
using Zip = std::unique_ptr<Handle, ZipDeleter>;

std::string ErrorText(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string text = zip_error_strerror(&error);
  zip_error_fini(&error);
  return text;
}

absl::Status Damaged(const std::string& detail) {
  return Invalid("the archive is truncated or damaged (", detail, "); copy or save it again");
}

// A zip archive in memory. No size that it declares is trusted with an allocation. Safe to share
// between threads.
class Archive {
 public:
  static absl::StatusOr<std::shared_ptr<const Archive>> Open(const SharedBytes& file) {
    Zip<zip_source_t> source(
        zip_source_buffer_create(file.data.data(), file.data.size(), /*freep=*/0, nullptr));
    if (source == nullptr) return absl::ResourceExhaustedError("out of memory");
    zip_error_t error;
    zip_error_init(&error);
    Zip<zip_t> archive(zip_open_from_source(source.get(), ZIP_RDONLY, &error));
    if (archive == nullptr) return Damaged(ErrorText(zip_error_code_zip(&error)));
    return std::shared_ptr<const Archive>(new Archive(file, std::move(archive), source.release()));
  }

  // Their names last as long as the archive.
  std::vector<zip_stat_t> Entries() const {
    const std::lock_guard lock(mutex_);
    std::vector<zip_stat_t> entries;
    for (zip_int64_t k = 0; k < zip_get_num_entries(archive_.get(), 0); ++k) {
      if (zip_stat_index(archive_.get(), k, 0, &entries.emplace_back()) != 0) entries.pop_back();
    }
    return entries;
  }

  absl::StatusOr<SharedBytes> Read(const zip_stat_t& entry) const {
    const std::lock_guard lock(mutex_);
    if (entry.comp_method != ZIP_CM_STORE) {
      Spool inflated;
      WF_RETURN_IF_ERROR(Scan(entry, std::bind_front(&Spool::Append, &inflated)));
      return std::move(inflated).Finish();
    }
    // libzip has no call for an entry's offset, but it reads a stored entry straight from the
    // source, so the source's position after a piece is where that piece ends in the file.
    size_t end = 0;
    WF_RETURN_IF_ERROR(Scan(entry, [&](std::string_view) {
      end = zip_source_tell(source_);
      return absl::OkStatus();
    }));
    if (end < entry.size || end > file_.data.size()) return Damaged("an entry leaves the file");
    return file_.Slice(end - entry.size, entry.size);
  }

 private:
  Archive(SharedBytes file, Zip<zip_t> archive, zip_source_t* source)
      : file_(std::move(file)), archive_(std::move(archive)), source_(source) {}

  // Hands the entry's contents to `take` in pieces, and verifies its size and checksum.
  absl::Status Scan(const zip_stat_t& entry,
                    const std::function<absl::Status(std::string_view)>& take) const {
    const Zip<zip_file_t> reader(zip_fopen_index(archive_.get(), entry.index, 0));
    if (reader == nullptr) {
      return Invalid("the entry cannot be opened (", zip_strerror(archive_.get()),
                     "); save it again with np.savez");
    }
    std::vector<char> piece(size_t{1} << 18);
    for (zip_uint64_t total = 0; total <= entry.size;) {
      const zip_int64_t size = zip_fread(reader.get(), piece.data(), piece.size());
      if (size < 0) return Damaged(zip_file_strerror(reader.get()));
      if (size == 0 && total == entry.size) return absl::OkStatus();
      if (size == 0) break;
      WF_RETURN_IF_ERROR(take({piece.data(), static_cast<size_t>(size)}));
      if (total % kHeldBytes + size >= kHeldBytes) ReleasePages(file_);
      total += size;
    }
    return Damaged("an entry is not of its declared size");
  }

  SharedBytes file_;
  mutable std::mutex mutex_;  // Guards the next two.
  Zip<zip_t> archive_;
  zip_source_t* source_;  // Owned by archive_.
};

zip_buffer_fragment_t Fragment(std::span<const std::byte> bytes) {
  // libzip only reads through this pointer.
  return {reinterpret_cast<zip_uint8_t*>(const_cast<std::byte*>(bytes.data())), bytes.size()};
}

// Returns false on failure, with the cause in `archive`. The bytes must outlive it.
bool AddEntry(zip_t* archive, const NpzEntry& entry, const std::string& header) {
  const std::array fragments = {Fragment(std::as_bytes(std::span(header))),
                                Fragment(entry.tensor.bytes)};
  zip_source_t* source =
      zip_source_buffer_fragment(archive, fragments.data(), fragments.size(), /*freep=*/0);
  if (source == nullptr) return false;
  const std::string name = entry.key + std::string(kEntrySuffix);
  const zip_int64_t index = zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) {
    zip_source_free(source);
    return false;
  }
  return zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0;
}

}  // namespace

absl::StatusOr<std::vector<StoredTensor>> ListNpz(const SharedBytes& file) {
  WF_ASSIGN_OR_RETURN(const std::shared_ptr<const Archive> archive, Archive::Open(file));
  std::vector<StoredTensor> tensors;
  for (const zip_stat_t& entry : archive->Entries()) {
    const std::string_view name = entry.name;
    if (name.ends_with("/data.pkl")) {
      return Invalid(
          "this is a pickled PyTorch checkpoint, which is never loaded; convert it with "
          "safetensors.torch.save_file");
    }
    if (!name.ends_with(kEntrySuffix)) continue;
    const auto read = [archive, entry]() -> absl::StatusOr<Contents> {
      WF_ASSIGN_OR_RETURN(const SharedBytes bytes, archive->Read(entry));
      return ReadNpy(bytes);
    };
    // A damaged archive may declare any size, and the sum of them must not overflow.
    constexpr zip_uint64_t kLargest = zip_uint64_t{1} << 40;
    tensors.push_back({.key = std::string(name.substr(0, name.size() - kEntrySuffix.size())),
                       .position = static_cast<int64_t>(entry.index),
                       .size = static_cast<int64_t>(std::min(entry.size, kLargest)),
                       .pages = file,
                       .read = read});
  }
  if (tensors.empty()) {
    return Invalid("this zip archive holds no .npy arrays; write it with np.savez");
  }
  return tensors;
}

absl::Status WriteNpz(const std::filesystem::path& path, std::span<const NpzEntry> entries) {
  std::vector<std::string> headers;
  for (const NpzEntry& entry : entries) {
    WF_ASSIGN_OR_RETURN(headers.emplace_back(), NpyHeader(entry.tensor.dtype, entry.tensor.layout));
  }
  int code = 0;
  Zip<zip_t> archive(zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code));
  if (archive == nullptr) return absl::UnknownError(ErrorText(code));
  for (size_t k = 0; k < entries.size(); ++k) {
    if (!AddEntry(archive.get(), entries[k], headers[k])) {
      return absl::UnknownError(zip_strerror(archive.get()));
    }
  }
  // Closing does the writing, and frees the archive only if that succeeds.
  zip_t* closing = archive.release();
  if (zip_close(closing) == 0) return absl::OkStatus();
  archive.reset(closing);
  return absl::UnknownError(zip_strerror(closing));
}

}  // namespace warpfold::cli
