// A *.safetensors.index.json: JSON whose "weight_map" names the file that holds each tensor.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/files/array.h"

namespace warpfold::cli {

// From each tensor's key to its shard's name.
using ShardIndex = std::map<std::string, std::string>;

// Whether the file starts as a JSON object does.
bool LooksLikeShardIndex(std::string_view file);

// Refuses a shard's name that could lead out of the index's folder.
absl::StatusOr<ShardIndex> ParseShardIndex(std::string_view file);

// Maps a shard that lies beside the index. Either may be a symbolic link to anywhere, as both are
// in a Hugging Face cache. An error does not name the shard.
absl::StatusOr<SharedBytes> MapShard(const std::filesystem::path& index, const std::string& shard);

}  // namespace warpfold::cli
