#include "client/cli/files/keys.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "absl/strings/match.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::cli {
namespace {

// A checkpoint has hundreds of keys, so the list is cut, and those that contain `hint` go first.
std::string ListKeys(std::span<const std::string> keys, const std::string& hint) {
  constexpr size_t kMostListed = 24;
  const auto hinted = [&](const std::string& key) { return absl::StrContains(key, hint); };
  std::vector<std::string> sorted;
  std::ranges::copy_if(keys, std::back_inserter(sorted), hinted);
  std::ranges::remove_copy_if(keys, std::back_inserter(sorted), hinted);
  std::string list;
  for (size_t k = 0; k < std::min(sorted.size(), kMostListed); ++k) {
    absl::StrAppend(&list, k == 0 ? "" : ", ", Quoted(sorted[k]));
  }
  if (sorted.size() > kMostListed) {
    absl::StrAppend(&list, " and ", sorted.size() - kMostListed,
                    " more (give part of a key to see those that contain it)");
  }
  return list;
}

}  // namespace

std::vector<std::string> KeysOf(std::span<const StoredTensor> tensors) {
  std::vector<std::string> keys(tensors.size());
  std::ranges::transform(tensors, keys.begin(), &StoredTensor::key);
  return keys;
}

absl::StatusOr<size_t> FindKey(std::span<const std::string> keys,
                               const std::optional<std::string>& key) {
  if (keys.empty()) return Invalid("the file holds no tensors");
  if (!key) {
    if (keys.size() == 1) return 0;
    return Invalid("the file holds ", keys.size(), " tensors; name one as FILE:KEY; the keys are ",
                   ListKeys(keys, ""));
  }
  const auto found = std::ranges::find(keys, *key);
  if (found == keys.end()) {
    return absl::NotFoundError(
        absl::StrCat("no tensor is named ", Quoted(*key), "; the keys are ", ListKeys(keys, *key)));
  }
  return found - keys.begin();
}

}  // namespace warpfold::cli
