#include "client/cli/models/shard_index.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <system_error>

#include "client/cli/files/file_system.h"
#include "client/cli/files/safetensors.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::cli {
namespace {

namespace fs = std::filesystem;

// Any ".." is refused, since it would leave a linked folder by that folder's own parent.
bool StaysInFolder(const std::string& shard) {
  const fs::path path = shard;
  return path.is_relative() && shard.find('\0') == std::string::npos &&
         std::ranges::count(path, fs::path("..")) == 0;
}

}  // namespace

bool LooksLikeShardIndex(std::string_view file) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (LooksLikeSafetensors(file)) return false;  // Its header's length may start with a '{'.
  if (file.starts_with(kByteOrderMark)) file.remove_prefix(kByteOrderMark.size());
  const size_t start = file.find_first_not_of(" \t\r\n");
  return start != std::string_view::npos && file[start] == '{';
}

absl::StatusOr<ShardIndex> ParseShardIndex(std::string_view file) {
  const auto json = nlohmann::json::parse(file, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) return Invalid("this is not valid JSON; download or save it again");
  const auto weight_map = json.find("weight_map");
  if (weight_map == json.end() || !weight_map->is_object()) {
    return Invalid("this JSON has no weight_map, so it is not the index of a sharded checkpoint");
  }
  ShardIndex index;
  for (const auto& [key, value] : weight_map->items()) {
    if (!value.is_string()) return Invalid("the shard of ", Quoted(key), " is not a file's name");
    const auto& shard = value.get_ref<const std::string&>();
    if (!StaysInFolder(shard)) {
      return Invalid("shard ", QuotedPath(shard),
                     " is outside the index's folder; move it there, or link to it from there");
    }
    index.emplace_hint(index.end(), key, shard);
  }
  return index;
}

absl::StatusOr<SharedBytes> MapShard(const fs::path& index, const std::string& shard) {
  const fs::path path = index.parent_path() / shard;
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (status.type() == fs::file_type::not_found) {
    return absl::NotFoundError(fs::is_symlink(path, error)
                                   ? "it is a link to a file that is missing; download it again"
                                   : "it is missing; download it to the index's folder");
  }
  // Opening a pipe would wait for a writer.
  if (!error && !fs::is_regular_file(status)) return Invalid("it is not a regular file");
  return MapFile(path);
}

}  // namespace warpfold::cli
