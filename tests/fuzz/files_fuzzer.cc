// Any file must be refused clearly, or give a tensor that lies within its bytes, or a fold.

#include <sys/mman.h>
#include <unistd.h>
#include <zip.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "client/cli/files/file_system.h"
#include "client/cli/files/fold_file.h"
#include "client/cli/files/npy.h"
#include "client/cli/files/npz.h"
#include "client/cli/files/safetensors.h"
#include "client/cli/files/tensor_file.h"
#include "tests/fuzz/target.h"

namespace warpfold::fuzz {
namespace {

constexpr const char* kKey = "a";

constexpr const char* kFold = R"({"version": 1, "finish": "total / n", "state": [
  {"name": "total", "type": "f64", "identity": "0", "map": "x", "combine": "a.total + b.total"}]})";

constexpr std::string_view kTwoTensors = R"({"__metadata__": {"format": "pt"},
  "a": {"dtype": "I16", "shape": [2], "data_offsets": [4, 8]},
  "b": {"dtype": "F32", "shape": [], "data_offsets": [0, 4]}})";

std::string Npz(bool compressed) {
  const std::string path =
      std::filesystem::temp_directory_path() / absl::StrCat("warpfold-fuzz-", getpid(), ".npz");
  const Tensor tensor = {DType::kI32, {{2, 3}}, std::string(24, 'x')};
  const std::vector<cli::NpzEntry> entries = {{kKey, tensor.view()}, {"b", tensor.view()}};
  Require(cli::WriteNpz(path, entries).ok(), "an archive can be written");
  if (compressed) {
    zip_t* archive = zip_open(path.c_str(), 0, nullptr);
    Require(archive != nullptr && zip_set_file_compression(archive, 0, ZIP_CM_DEFLATE, 0) == 0 &&
                zip_close(archive) == 0,
            "an archive can be compressed");
  }
  std::string bytes(Must(cli::MapFile(path)).data);
  std::filesystem::remove(path);
  return bytes;
}

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds = {kFold, Npz(false), Npz(true)};
  for (const DType type : kAllDTypes) {
    const std::string elements(size_t{6} * SizeOf(type), '\1');
    if (const auto header = cli::SafetensorsHeader(kKey, type, {2, 3}); header.ok()) {
      seeds.push_back(*header + elements);
    }
    if (const auto header = cli::NpyHeader(type, {{2, 3}, {1, 2}}); header.ok()) {
      seeds.push_back(*header + elements);
    }
  }
  const std::string npy = Must(cli::NpyHeader(DType::kF64, {})) + "12345678";
  seeds.push_back(absl::StrReplaceAll(npy, {{"<f8", ">c8"}}));
  // Versions 2 and 3 have two more bytes for the header's length.
  seeds.push_back(std::string(npy).replace(6, 1, "\3").insert(10, 2, '\0'));
  std::string length(8, '\0');
  length[0] = static_cast<char>(kTwoTensors.size());
  seeds.push_back(length.append(kTwoTensors).append("12345678"));
  return seeds;
}

bool TryTensor(std::string_view file, const std::optional<std::string>& key) {
  // A buffer of just this size, so that ASan sees a read of even one byte more.
  const auto copy = std::make_shared<std::vector<char>>(file.begin(), file.end());
  const auto array = cli::ReadTensor({{copy->data(), copy->size()}, copy}, key);
  if (!array.ok()) {
    RequireClearRefusal(array.status());
    return false;
  }
  Must(CheckBounds(array->dtype, array->layout, std::string(array->bytes.data).size()));
  return true;
}

bool TryFold(std::string_view file) {
  static const int kFile = memfd_create("fold", 0);
  Require(
      ftruncate(kFile, 0) == 0 && pwrite(kFile, file.data(), file.size(), 0) == std::ssize(file),
      "the file can be written");
  const auto fold = cli::ReadFoldFile(absl::StrCat("/proc/self/fd/", kFile));
  if (!fold.ok()) RequireClearRefusal(fold.status());
  return fold.ok();
}

bool Run(std::string_view file) {
  return TryTensor(file, std::nullopt) || TryTensor(file, kKey) || TryFold(file);
}

}  // namespace

const Target kTarget = {Seeds, Run};

}  // namespace warpfold::fuzz
