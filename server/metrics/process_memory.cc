#include "server/metrics/process_memory.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"

namespace warpfold {
namespace {

using std::filesystem::path;
using Words = std::vector<std::string>;

// A line such as "MemTotal:  16314128 kB".
int64_t ReadKibibytes(const path& file, const std::string& label) {
  std::ifstream text(file);
  for (std::string word; text >> word && word != label;) {
  }
  int64_t kibibytes = 0;
  text >> kibibytes;
  return kibibytes << 10;
}

bool ListsMemory(const std::string& commas) {
  return std::ranges::count(Words(absl::StrSplit(commas, ',')), "memory") > 0;
}

// The process's place in the unified hierarchy, or else in that of the memory controller.
std::optional<path> GroupOf(const path& root, bool unified) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const Words fields = absl::StrSplit(line, absl::MaxSplits(':', 2));  // id:controllers:path
    if (fields.size() == 3 && (unified ? fields[0] == "0" : ListsMemory(fields[1]))) {
      return fields[2];
    }
  }
  return std::nullopt;
}

// The kernel writes a blank or a backslash in a mount's path in octal.
path Unescaped(std::string field) {
  absl::CUnescape(field, &field);
  return field;
}

// The files that hold the limits of the process's group and of those above it, as far up as a
// mount shows them. A container's mount starts at its own group, not at the top.
std::vector<path> LimitFiles(const path& root) {
  std::vector<path> files;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // id parent device top mount-point options [tags...] - type source super-options
    const Words fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    const bool unified = type == "cgroup2";
    if (!unified && (type != "cgroup" || !ListsMemory(fields.back()))) continue;
    const std::optional<path> group = GroupOf(root, unified);
    if (!group) continue;
    const path below = group->lexically_relative(Unescaped(fields[3]));
    if (below.empty() || *below.begin() == "..") continue;

    const char* const name = unified ? "memory.max" : "memory.limit_in_bytes";
    path folder = root / Unescaped(fields[4]).relative_path();
    files.push_back(folder / name);
    for (const path& step : below) files.push_back((folder /= step) / name);
  }
  return files;
}

}  // namespace

int64_t MemoryLimitBytes(const path& root) {
  int64_t lowest = ReadKibibytes(root / "proc/meminfo", "MemTotal:");
  for (const path& file : LimitFiles(root)) {
    // A group without a limit says "max" in version 2, and nearly 2^63 in version 1.
    if (int64_t limit = 0; std::ifstream(file) >> limit) lowest = std::min(lowest, limit);
  }
  return lowest;
}

int64_t AvailableMemoryBytes(const path& root) {
  return std::min(MemoryLimitBytes(root), ReadKibibytes(root / "proc/meminfo", "MemAvailable:"));
}

int64_t ResidentMemoryBytes(const path& root) {
  return ReadKibibytes(root / "proc/self/status", "VmRSS:");
}

}  // namespace warpfold
