#include "client/cli/files/safetensors.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "common/status.h"
#include "common/text.h"

namespace warpfold::cli {
namespace {

using Json = nlohmann::json;

constexpr size_t kLengthSize = sizeof(uint64_t);
constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.

using TypeName = std::pair<std::string_view, DType>;
constexpr auto kTypeNames = std::to_array<TypeName>({
    {"BOOL", DType::kBool},
    {"I8", DType::kI8},
    {"I16", DType::kI16},
    {"I32", DType::kI32},
    {"I64", DType::kI64},
    {"U8", DType::kU8},
    {"U16", DType::kU16},
    {"U32", DType::kU32},
    {"U64", DType::kU64},
    {"F16", DType::kF16},
    {"BF16", DType::kBF16},
    {"F32", DType::kF32},
    {"F64", DType::kF64},
    {"C64", DType::kC64},
    {"F8_E4M3", DType::kF8E4M3},
    {"F8_E5M2", DType::kF8E5M2},
});

struct Entry {
  std::string dtype;
  Shape shape;
  size_t begin = 0;  // In bytes from the end of the header.
  size_t end = 0;
};

absl::Status Damaged(const char* detail) {
  return Invalid("the safetensors header is damaged: ", detail, "; download or save it again");
}

// The member `name` of `object`, if that is a list of integers from 0 to 2^63 - 1.
std::optional<std::vector<int64_t>> FindSizes(const Json& object, const char* name) {
  const auto list = object.find(name);
  if (list == object.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || !std::in_range<int64_t>(size.get<uint64_t>())) {
      return std::nullopt;
    }
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

absl::StatusOr<Entry> ParseEntry(const Json& json, size_t data_size) {
  const auto dtype = json.find("dtype");
  if (dtype == json.end() || !dtype->is_string()) return Damaged("dtype is not a string");
  const auto shape = FindSizes(json, "shape");
  if (!shape) return Damaged("shape is not a list of extents");
  const auto offsets = FindSizes(json, "data_offsets");
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) {
    return Damaged("data_offsets is not a rising pair");
  }
  Entry entry{dtype->get<std::string>(), *shape, static_cast<size_t>(offsets->front()),
              static_cast<size_t>(offsets->back())};
  if (entry.end > data_size) {
    return Invalid("the file is truncated: the tensor ends at byte ", entry.end, " but only ",
                   data_size, " follow the header; download or save it again");
  }
  return entry;
}

absl::StatusOr<Contents> ContentsOf(const Entry& entry, const SharedBytes& data) {
  const SharedBytes bytes = data.Slice(entry.begin, entry.end - entry.begin);
  const auto* type = std::ranges::find(kTypeNames, entry.dtype, &TypeName::first);
  if (type == kTypeNames.end()) {
    return Contents{{.layout = {entry.shape}, .bytes = bytes},
                    Invalid("dtype ", Quoted(entry.dtype),
                            " is not supported; convert the tensor to a type that "
                            "holds all its values, such as F32 for a small float")};
  }
  const Array array{type->second, {entry.shape}, bytes};
  WF_RETURN_IF_ERROR(CheckBounds(array.dtype, array.layout, bytes.data.size()).status());
  return Contents{array};
}

StoredTensor Describe(const std::string& key, const Entry& entry, const SharedBytes& data) {
  // Touching one page maps its neighbours too, up to a huge page.
  constexpr size_t kNeighbours = size_t{2} << 20;
  const size_t first = entry.begin - std::min(entry.begin, kNeighbours);
  return {.key = key,
          .position = static_cast<int64_t>(entry.begin),
          .size = static_cast<int64_t>(entry.end - entry.begin),
          .pages = data.Slice(first, entry.end - first + kNeighbours),
          .read = [entry, data] { return ContentsOf(entry, data); }};
}

}  // namespace

bool LooksLikeSafetensors(std::string_view file) {
  // The length's top byte is zero, which sets the file apart from text.
  return file.size() > kLengthSize && file[kLengthSize - 1] == 0 && file[kLengthSize] == '{';
}

absl::StatusOr<std::vector<StoredTensor>> ListSafetensors(const SharedBytes& file) {
  if (!LooksLikeSafetensors(file.data)) return Invalid("this is not safetensors data");
  uint64_t length = 0;
  std::memcpy(&length, file.data.data(), kLengthSize);
  if (length > kLongestHeader) return Damaged("its length is over the format's 100 MB");
  if (length > file.data.size() - kLengthSize) {
    return Invalid("the file is truncated within its header; download or save it again");
  }
  const Json header =
      Json::parse(file.data.substr(kLengthSize, length), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return Damaged("it is not valid JSON");
  const SharedBytes data = file.Slice(kLengthSize + length, std::string_view::npos);

  std::vector<StoredTensor> tensors;
  for (const auto& [name, json] : header.items()) {
    if (name == "__metadata__") continue;
    WF_ASSIGN_OR_RETURN(const Entry entry,
                        Within("tensor " + Quoted(name), ParseEntry(json, data.data.size())));
    tensors.push_back(Describe(name, entry, data));
  }
  return tensors;
}

absl::StatusOr<std::string> SafetensorsHeader(const std::string& key, DType dtype,
                                              const Shape& shape) {
  const auto* type = std::ranges::find(kTypeNames, dtype, &TypeName::second);
  if (type == kTypeNames.end()) {
    return Invalid("safetensors files have no type for ", Name(dtype), "; write an .npy file");
  }
  WF_ASSIGN_OR_RETURN(const int64_t count, ElementCount(shape));
  Json json;
  json[key == "__metadata__" ? "tensor" : key] = {
      {"dtype", type->first}, {"shape", shape}, {"data_offsets", {0, count * SizeOf(dtype)}}};
  std::string header = json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
  header.append(-header.size() % kLengthSize, ' ');  // Aligns the elements.
  const uint64_t length = header.size();
  return header.insert(0, reinterpret_cast<const char*>(&length), kLengthSize);
}

}  // namespace warpfold::cli
