#include "server/engine/disk/tensor_files.h"

#include <array>
#include <bit>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "common/status.h"
#include "server/plan/plan.h"

namespace warpfold::disk {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kWordBytes = sizeof(int64_t);
constexpr int64_t kLongestHeader = 4096;
constexpr int64_t kElementAlignment = 64;

std::string AsText(std::span<const int64_t> words) {
  return {reinterpret_cast<const char*>(words.data()), words.size_bytes()};
}

absl::Status ReadWords(FileReader& reader, std::span<int64_t> words) {
  return reader.Read(std::as_writable_bytes(words));
}

std::string SafetensorsName(DType dtype) {
  if (dtype == DType::kF8E4M3) return "F8_E4M3";
  if (dtype == DType::kF8E5M2) return "F8_E5M2";
  return absl::AsciiStrToUpper(Name(dtype));
}

}  // namespace

Path TensorsFolder(const Path& root) { return root / "tensors"; }

Path ElementsPath(const Path& root, int64_t number) {
  return TensorsFolder(root) / absl::StrCat(number, ".safetensors");
}

Path LogPath(const Path& root, int64_t number) {
  return TensorsFolder(root) / absl::StrCat(number, ".log");
}

std::optional<int64_t> NumberOf(const Path& file) {
  int64_t number = 0;
  const bool ours = (file.extension() == ".safetensors" || file.extension() == ".log") &&
                    absl::SimpleAtoi(file.stem().string(), &number);
  return ours ? std::optional(number) : std::nullopt;
}

std::string SafetensorsHeader(const TensorType& type) {
  DType dtype = type.dtype;
  Shape shape = type.layout.shape;
  if (dtype == DType::kC128) {  // The format has no such type.
    dtype = DType::kF64;
    shape.push_back(2);
  }
  std::string json =
      absl::StrCat(R"({"tensor":{"dtype":")", SafetensorsName(dtype), R"(","shape":[)",
                   absl::StrJoin(shape, ","), R"(],"data_offsets":[0,)", BytesOf(type), "]}}");
  const int64_t length =
      CeilDiv(kWordBytes + std::ssize(json), kElementAlignment) * kElementAlignment - kWordBytes;
  json.resize(length, ' ');
  return AsText({&length, 1}) + json;
}

std::string RecordHeader(const Layout& view) {
  return AsText(std::array{std::ssize(view.shape), view.offset}) + AsText(view.shape) +
         AsText(StridesOf(view));
}

absl::Status SkipSafetensorsHeader(FileReader& reader) {
  int64_t length = 0;
  WF_RETURN_IF_ERROR(ReadWords(reader, {&length, 1}));
  if (length < 0 || length > kLongestHeader) return reader.Damaged("has no safetensors header");
  std::vector<std::byte> json(length);
  return reader.Read(json);
}

absl::StatusOr<Layout> ReadRecordHeader(FileReader& reader) {
  std::array<int64_t, 2> start = {};
  WF_RETURN_IF_ERROR(ReadWords(reader, start));
  const auto [rank, offset] = start;
  if (rank < 0 || rank > kMaxRank) return reader.Damaged("has a record with a wrong rank");
  Layout view = {Shape(rank), std::vector<int64_t>(rank), offset};
  WF_RETURN_IF_ERROR(ReadWords(reader, view.shape));
  WF_RETURN_IF_ERROR(ReadWords(reader, view.strides));
  return view;
}

}  // namespace warpfold::disk
