#include "client/cli/models/model.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/files/file_system.h"
#include "client/cli/files/keys.h"
#include "client/cli/models/shard_index.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::cli {
namespace {

namespace fs = std::filesystem;

// "'a', 'b' and 5 more".
std::string ListSome(const std::set<std::string>& names) {
  constexpr size_t kMostListed = 6;
  std::vector<std::string> listed;
  for (const std::string& name : names) {
    if (listed.size() < kMostListed) listed.push_back(Quoted(name));
  }
  const size_t rest = names.size() - listed.size();
  return absl::StrJoin(listed, ", ") + (rest == 0 ? "" : absl::StrCat(" and ", rest, " more"));
}

// The names in a folder that could each be its model. Shards give way to their index, and .npz
// files, which training leaves beside the weights, to .safetensors.
absl::StatusOr<std::set<std::string>> CandidatesIn(const fs::path& folder) {
  std::set<std::string> indexes;
  std::set<std::string> safetensors;
  std::set<std::string> archives;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; at != end; at.increment(error)) {
    const std::string name = at->path().filename();
    if (name.starts_with('.')) continue;  // As are the copies of attributes that macOS leaves.
    // A variant's index is named like model.safetensors.index.fp16.json.
    if (name.find(".safetensors.index.") != std::string::npos && name.ends_with(".json")) {
      indexes.insert(name);
    }
    if (name.ends_with(".safetensors")) safetensors.insert(name);
    if (name.ends_with(".npz")) archives.insert(name);
  }
  if (error) return absl::Status(absl::ErrnoToStatusCode(error.value()), error.message());

  for (const std::string& name : indexes) {
    WF_ASSIGN_OR_RETURN(const SharedBytes file, Within(Quoted(name), MapFile(folder / name)));
    // Reading it as tensors tells what it is instead, such as a Git LFS pointer.
    if (!LooksLikeShardIndex(file.data)) {
      WF_RETURN_IF_ERROR(Within(Quoted(name), ListTensors(file).status()));
    }
    WF_ASSIGN_OR_RETURN(const ShardIndex index, Within(Quoted(name), ParseShardIndex(file.data)));
    for (const auto& [key, shard] : index) safetensors.erase(fs::path(shard).lexically_normal());
  }
  indexes.merge(safetensors);
  return indexes.empty() ? archives : indexes;
}

// For a name like model-00001-of-00002.safetensors, those of all the shards. Otherwise none.
std::set<std::string> ShardsNamedLike(const std::string& name) {
  constexpr std::string_view kOf = "-of-";
  constexpr const char* kDigits = "0123456789";
  constexpr int kMostShards = 99'999;
  const size_t of = name.rfind(kOf);
  if (of == std::string::npos) return {};
  const std::string stem = name.substr(0, name.substr(0, of).find_last_not_of(kDigits) + 1);
  const std::string rest = name.substr(of + kOf.size());
  const auto width = static_cast<int>(of - stem.size());
  int count = 0;
  if (width == 0 || !absl::SimpleAtoi(rest.substr(0, rest.find_first_not_of(kDigits)), &count) ||
      count > kMostShards) {
    return {};
  }
  std::set<std::string> shards;
  for (int number = 1; number <= count; ++number) {
    shards.insert(absl::StrFormat("%s%0*d%s", stem, width, number, name.substr(of)));
  }
  return shards;
}

// Fails if `names` are shards that have lost their index, as after a download that was cut short.
absl::Status CheckNotLooseShards(const std::set<std::string>& names) {
  std::set<std::string> missing = ShardsNamedLike(*names.begin());
  if (missing.size() <= 1 || (names.size() > 1 && !std::ranges::includes(missing, names))) {
    return absl::OkStatus();
  }
  for (const std::string& name : names) missing.erase(name);
  return Invalid("this directory holds ", ListSome(names), " but lacks the shards' index",
                 missing.empty() ? "" : " and ", ListSome(missing),
                 "; download the rest of the model, or name a shard to read it alone");
}

absl::StatusOr<fs::path> ModelFileIn(const fs::path& folder) {
  WF_ASSIGN_OR_RETURN(const std::set<std::string> names, CandidatesIn(folder));
  if (names.empty()) {
    return Invalid(
        "this directory has no .safetensors, .safetensors.index.json or .npz file of its own; "
        "name the one that does, or convert a .bin or .pt with safetensors.torch.save_file");
  }
  WF_RETURN_IF_ERROR(CheckNotLooseShards(names));
  if (names.size() == 1) return folder / *names.begin();
  return Invalid("this directory holds ", ListSome(names),
                 "; name one of them, or the index if they are shards");
}

// The file that a path stands for.
struct Root {
  fs::path path;
  SharedBytes file;
};

absl::StatusOr<Root> OpenRoot(const std::string& path) {
  Root root = {.path = path};
  if (std::error_code error; fs::is_directory(path, error)) {
    WF_ASSIGN_OR_RETURN(root.path, Within(QuotedPath(path), ModelFileIn(path)));
  }
  WF_ASSIGN_OR_RETURN(root.file, Within(QuotedPath(root.path.native()), MapFile(root.path)));
  return root;
}

absl::StatusOr<std::set<std::string>> Select(const std::vector<std::string>& keys,
                                             const std::optional<std::string>& key,
                                             const std::vector<std::string>& globs) {
  if (key || keys.empty()) WF_RETURN_IF_ERROR(FindKey(keys, key).status());
  std::set<std::string> selected;
  for (const std::string& candidate : keys) {
    const auto matches = [&](const std::string& glob) {
      return fnmatch(glob.c_str(), candidate.c_str(), /*flags=*/0) == 0;
    };
    if (key && candidate != *key) continue;
    if (globs.empty() || std::ranges::any_of(globs, matches)) selected.insert(candidate);
  }
  return selected;
}

std::vector<std::string> KeysOf(const ShardIndex& index) {
  std::vector<std::string> keys;
  keys.reserve(index.size());
  for (const auto& [key, shard] : index) keys.push_back(key);
  return keys;
}

// Moves the tensors that have one of `keys` to the model, and takes those keys out.
void AddTensors(std::vector<StoredTensor> tensors, const std::string& file,
                std::set<std::string>& keys, Model& model) {
  std::ranges::sort(tensors, {}, &StoredTensor::position);
  for (StoredTensor& tensor : tensors) {
    if (keys.erase(tensor.key) == 0) continue;
    tensor.read = [read = std::move(tensor.read),
                   context = absl::StrCat(file, ": tensor ", Quoted(tensor.key))] {
      return Within(context, read());
    };
    model.tensors.push_back(std::move(tensor));
  }
}

absl::Status AddShard(const fs::path& index_path, const ShardIndex& index, const std::string& shard,
                      std::set<std::string> keys, Model& model) {
  WF_ASSIGN_OR_RETURN(const SharedBytes file, MapShard(index_path, shard));
  WF_ASSIGN_OR_RETURN(std::vector<StoredTensor> tensors, ListTensors(file));
  const std::string name = QuotedPath((index_path.parent_path() / shard).native());
  std::set<std::string> unlisted;
  for (const StoredTensor& tensor : tensors) {
    if (!index.contains(tensor.key)) unlisted.insert(tensor.key);
  }
  if (!unlisted.empty()) {
    model.warnings.push_back(
        absl::StrCat(name, ": left out, since the index does not list them: ", ListSome(unlisted)));
  }
  AddTensors(std::move(tensors), name, keys, model);
  if (keys.empty()) return absl::OkStatus();
  return absl::NotFoundError(
      absl::StrCat("it lacks ", ListSome(keys), ", so it is not from the same save as the index"));
}

absl::StatusOr<Model> OpenShards(const Root& root, const ShardIndex& index,
                                 const std::set<std::string>& keys) {
  std::map<std::string, std::set<std::string>> keys_by_shard;
  for (const std::string& key : keys) keys_by_shard[index.at(key)].insert(key);
  Model model;
  for (auto& [shard, its_keys] : keys_by_shard) {
    WF_RETURN_IF_ERROR(Within("shard " + QuotedPath(shard),
                              AddShard(root.path, index, shard, std::move(its_keys), model)));
  }
  return model;
}

absl::StatusOr<Model> ListModel(const Root& root, const TensorLocation& location,
                                const std::vector<std::string>& globs) {
  if (LooksLikeShardIndex(root.file.data)) {
    WF_ASSIGN_OR_RETURN(const ShardIndex index, ParseShardIndex(root.file.data));
    WF_ASSIGN_OR_RETURN(const auto keys, Select(KeysOf(index), location.key, globs));
    return OpenShards(root, index, keys);
  }
  WF_ASSIGN_OR_RETURN(std::vector<StoredTensor> tensors, ListTensors(root.file));
  WF_ASSIGN_OR_RETURN(auto keys, Select(cli::KeysOf(tensors), location.key, globs));
  Model model = {.plain_file = root.path == location.path};
  AddTensors(std::move(tensors), QuotedPath(root.path.native()), keys, model);
  return model;
}

absl::StatusOr<Array> ReadFromShards(const Root& root, const std::optional<std::string>& key) {
  WF_ASSIGN_OR_RETURN(const ShardIndex index, ParseShardIndex(root.file.data));
  const std::vector<std::string> keys = KeysOf(index);
  WF_ASSIGN_OR_RETURN(const size_t chosen, FindKey(keys, key));
  const std::string& shard = index.at(keys[chosen]);
  const std::string context = "shard " + QuotedPath(shard);
  WF_ASSIGN_OR_RETURN(const SharedBytes file, Within(context, MapShard(root.path, shard)));
  return Within(context, ReadTensor(file, keys[chosen]));
}

}  // namespace

absl::StatusOr<Model> OpenModel(const TensorLocation& location,
                                const std::vector<std::string>& globs) {
  WF_ASSIGN_OR_RETURN(const Root root, OpenRoot(location.path));
  return Within(QuotedPath(root.path.native()), ListModel(root, location, globs));
}

void StripPrefix(const std::string& prefix, Model& model) {
  std::set<std::string> taken;
  for (const StoredTensor& tensor : model.tensors) taken.insert(tensor.key);
  for (StoredTensor& tensor : model.tensors) {
    if (tensor.key.starts_with(prefix) && !taken.contains(tensor.key.substr(prefix.size()))) {
      tensor.key.erase(0, prefix.size());
    }
  }
}

absl::StatusOr<Array> ReadTensorFile(const TensorLocation& location) {
  WF_ASSIGN_OR_RETURN(const Root root, OpenRoot(location.path));
  return Within(QuotedPath(root.path.native()), LooksLikeShardIndex(root.file.data)
                                                    ? ReadFromShards(root, location.key)
                                                    : ReadTensor(root.file, location.key));
}

}  // namespace warpfold::cli
