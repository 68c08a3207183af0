#include "client/cli/files/npz.h"

#include <zip.h>

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "client/cli/files/keys.h"
#include "client/cli/files/npy.h"
#include "client/cli/files/spool.h"
#include "common/status.h"
#include "common/text.h"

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

// A zip archive in memory. No size that it declares is trusted with an allocation.
class Archive {
 public:
  static absl::StatusOr<Archive> Open(const SharedBytes& file) {
    Zip<zip_source_t> source(
        zip_source_buffer_create(file.data.data(), file.data.size(), /*freep=*/0, nullptr));
    if (source == nullptr) return absl::ResourceExhaustedError("out of memory");
    zip_error_t error;
    zip_error_init(&error);
    Zip<zip_t> archive(zip_open_from_source(source.get(), ZIP_RDONLY, &error));
    if (archive == nullptr) return Damaged(ErrorText(zip_error_code_zip(&error)));
    return Archive(file, std::move(archive), source.release());
  }

  std::vector<std::string> Names() const {
    std::vector<std::string> names;
    for (zip_int64_t k = 0; k < zip_get_num_entries(archive_.get(), 0); ++k) {
      if (const char* name = zip_get_name(archive_.get(), k, 0)) names.emplace_back(name);
    }
    return names;
  }

  absl::StatusOr<SharedBytes> Read(const std::string& name) const {
    zip_stat_t entry;
    if (zip_stat(archive_.get(), name.c_str(), 0, &entry) != 0) {
      return Damaged(zip_strerror(archive_.get()));
    }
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

absl::StatusOr<Array> ReadNpz(const SharedBytes& file, const std::optional<std::string>& key) {
  WF_ASSIGN_OR_RETURN(const Archive archive, Archive::Open(file));
  std::vector<std::string> keys;
  for (const std::string& name : archive.Names()) {
    if (name.ends_with("/data.pkl")) {
      return Invalid(
          "this is a pickled PyTorch checkpoint, which is never loaded; convert it with "
          "safetensors.torch.save_file");
    }
    if (name.ends_with(kEntrySuffix)) {
      keys.push_back(name.substr(0, name.size() - kEntrySuffix.size()));
    }
  }
  if (keys.empty()) return Invalid("this zip archive holds no .npy arrays; write it with np.savez");

  WF_ASSIGN_OR_RETURN(const size_t chosen, FindKey(keys, key));
  const std::string context = "array " + Quoted(keys[chosen]);
  WF_ASSIGN_OR_RETURN(const SharedBytes entry,
                      Within(context, archive.Read(keys[chosen] + std::string(kEntrySuffix))));
  return Within(context, ReadNpy(entry));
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
