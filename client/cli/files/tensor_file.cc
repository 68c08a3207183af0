#include "client/cli/files/tensor_file.h"

#include <filesystem>
#include <system_error>

#include "client/cli/files/file_system.h"
#include "client/cli/files/keys.h"
#include "client/cli/files/npy.h"
#include "client/cli/files/npz.h"
#include "client/cli/files/safetensors.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::cli {
namespace {

// A file in a directory that may not be searched counts too, so that opening it gives the cause.
bool MayExist(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(path, error) || error == std::errc::permission_denied;
}

// The second signature is that of an archive with no entries.
bool LooksLikeZip(std::string_view file) {
  return file.starts_with("PK\3\4") || file.starts_with("PK\5\6");
}

// The opcode that announces a protocol, and one of the protocols that have it.
bool LooksLikePickle(std::string_view file) {
  return file.size() >= 2 && file[0] == '\x80' && file[1] >= 2 && file[1] <= 5;
}

const char* WhyUnreadable(std::string_view file) {
  if (file.empty()) return "the file is empty; download or save it again";
  if (file.starts_with("version https://git-lfs")) {
    return "this is a Git LFS pointer, not the data; fetch that with git lfs pull";
  }
  if (LooksLikePickle(file)) {
    return "this is pickled, which is never loaded; convert it with np.save or "
           "safetensors.torch.save_file";
  }
  if (file.starts_with("\x1f\x8b")) return "this is compressed with gzip; gunzip it first";
  if (file.size() <= 8 && !file.ends_with('\n')) {
    return "the file is truncated: it is too short for any header; download or save it again";
  }
  return "unknown format; save the data as .npy, .npz or .safetensors";
}

absl::StatusOr<Array> Readable(absl::StatusOr<Contents> contents) {
  WF_RETURN_IF_ERROR(contents.status());
  WF_RETURN_IF_ERROR(contents->unreadable);
  return std::move(contents->array);
}

}  // namespace

std::optional<TensorLocation> LocateTensor(std::string_view argument) {
  if (const std::string path(argument); MayExist(path)) return TensorLocation{path};
  for (size_t end = argument.size(); end-- > 0;) {
    if (argument[end] != ':') continue;
    if (const std::string path(argument.substr(0, end)); MayExist(path)) {
      return TensorLocation{path, std::string(argument.substr(end + 1))};
    }
  }
  return std::nullopt;
}

absl::StatusOr<std::vector<StoredTensor>> ListTensors(const SharedBytes& file) {
  if (file.data.starts_with(kNpyMagic)) {
    return std::vector<StoredTensor>{
        {.key = "array", .size = std::ssize(file.data), .pages = file, .read = [file] {
           return ReadNpy(file);
         }}};
  }
  const bool zip = LooksLikeZip(file.data);
  if (!zip && !LooksLikeSafetensors(file.data)) return Invalid(WhyUnreadable(file.data));
  absl::StatusOr<std::vector<StoredTensor>> tensors = zip ? ListNpz(file) : ListSafetensors(file);
  ReleasePages(file);  // The headers of thousands of shards would add up.
  return tensors;
}

absl::StatusOr<Array> ReadTensor(const SharedBytes& file, const std::optional<std::string>& key) {
  if (file.data.starts_with(kNpyMagic)) {
    if (key) return Invalid("an .npy file holds one array and has no keys; leave out the key");
    return Readable(ReadNpy(file));
  }
  WF_ASSIGN_OR_RETURN(const std::vector<StoredTensor> tensors, ListTensors(file));
  WF_ASSIGN_OR_RETURN(const size_t chosen, FindKey(KeysOf(tensors), key));
  return Within("tensor " + Quoted(tensors[chosen].key), Readable(tensors[chosen].read()));
}

}  // namespace warpfold::cli
