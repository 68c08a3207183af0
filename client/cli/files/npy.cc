#include "client/cli/files/npy.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/cli/files/spool.h"
#include "common/status.h"
#include "common/text.h"

namespace warpfold::cli {
namespace {

using TypeCode = std::pair<DType, std::string_view>;
constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {DType::kBool, "b1"},
    {DType::kI8, "i1"},
    {DType::kI16, "i2"},
    {DType::kI32, "i4"},
    {DType::kI64, "i8"},
    {DType::kU8, "u1"},
    {DType::kU16, "u2"},
    {DType::kU32, "u4"},
    {DType::kU64, "u8"},
    {DType::kF16, "f2"},
    {DType::kF32, "f4"},
    {DType::kF64, "f8"},
    {DType::kC64, "c8"},
    {DType::kC128, "c16"},
});

// The magic string and two bytes of version come before the header's length.
constexpr size_t kLengthOffset = kNpyMagic.size() + 2;

struct Header {
  std::string descr;
  bool fortran_order = false;
  Shape shape;
};

// Reads the Python dictionary that describes the array:
// {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text.data(), text.size()) {}

  absl::StatusOr<Header> Parse() {
    std::optional<std::string> descr;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    if (!Take("{")) return Expected("'{'");
    while (!Take("}")) {
      WF_ASSIGN_OR_RETURN(const std::string key, ParseString());
      if (!Take(":")) return Expected("':'");
      if (key == "descr") {
        WF_ASSIGN_OR_RETURN(descr, ParseDescr());
      } else if (key == "fortran_order") {
        WF_ASSIGN_OR_RETURN(fortran_order, ParseBool());
      } else if (key == "shape") {
        WF_ASSIGN_OR_RETURN(shape, ParseShape());
      } else {
        return Invalid("the .npy header is damaged: it has the unknown key ", Quoted(key));
      }
      Take(",");
    }
    if (!descr || !fortran_order || !shape) {
      return Invalid("the .npy header is damaged: it needs descr, fortran_order and shape");
    }
    return Header{*descr, *fortran_order, *shape};
  }

 private:
  // Skips blanks, and then `token` if it comes next.
  bool Take(absl::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  absl::Status Expected(const char* what) const {
    return Invalid("the .npy header is damaged: expected ", what, " at ",
                   Quoted(std::string(absl::StripAsciiWhitespace(rest_.substr(0, 24)))));
  }

  absl::StatusOr<std::string> ParseString() {
    for (const char* quote : {"'", "\""}) {
      if (!Take(quote)) continue;
      const size_t end = rest_.find(quote);
      if (end == absl::string_view::npos) return Expected("a closing quote");
      std::string text(rest_.substr(0, end));
      rest_.remove_prefix(end + 1);
      return text;
    }
    return Expected("a string");
  }

  absl::StatusOr<std::string> ParseDescr() {
    if (Take("[")) {
      return absl::UnimplementedError(
          "this is a structured array; save one field, as in np.save(path, a['field'])");
    }
    return ParseString();
  }

  absl::StatusOr<bool> ParseBool() {
    if (Take("True")) return true;
    if (Take("False")) return false;
    return Expected("True or False");
  }

  absl::StatusOr<Shape> ParseShape() {
    if (!Take("(")) return Expected("a shape");
    Shape shape;
    while (!Take(")")) {
      if (shape.size() == kMaxRank) return Invalid("the array has over ", kMaxRank, " axes");
      const absl::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
      if (!absl::SimpleAtoi(digits, &shape.emplace_back())) {
        return Expected("an extent from 0 to 2^63 - 1");
      }
      rest_.remove_prefix(digits.size());
      Take("L");  // Python 2 marked its long integers.
      Take(",");
    }
    return shape;
  }

  absl::string_view rest_;
};

const char* AdviceOnTypeCode(std::string_view code) {
  if (code.starts_with('O')) {
    return "pickled Python objects, which are never loaded; save np.array(a.tolist()) instead, "
           "which keeps integers exact";
  }
  if (code.starts_with('U') || code.starts_with('S')) {
    return "strings; save a.astype(np.int64) if they are integers, and otherwise "
           "a.astype(np.float64)";
  }
  if (code.starts_with('M') || code.starts_with('m')) {
    return "datetimes or timedeltas; save a[~np.isnat(a)].astype(np.int64) instead, since NaT "
           "would become -2^63";
  }
  if (code.starts_with('V') || code == "f1") {
    return "untyped bytes, as NumPy saves bfloat16 and 8-bit floats; use .safetensors for those";
  }
  return "an unsupported type; if 53 bits of precision will do, save a.astype(np.float64), or "
         "a.astype(np.complex128) if it is complex";
}

// `descr` is a mark of byte order, which may be left out, and a type code.
absl::StatusOr<DType> TypeOfDescr(std::string_view descr) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const auto* found = std::ranges::find(kTypeCodes, code, &TypeCode::second);
  if (found != kTypeCodes.end()) return found->first;
  return absl::UnimplementedError(
      absl::StrCat("dtype ", Quoted(descr), " holds ", AdviceOnTypeCode(code)));
}

absl::StatusOr<SharedBytes> SwapBytes(const SharedBytes& bytes, int word_size) {
  constexpr size_t kPieceBytes = size_t{1} << 20;
  Spool swapped;
  for (size_t at = 0; at < bytes.data.size(); at += kPieceBytes) {
    const SharedBytes source = bytes.Slice(at, kPieceBytes);
    std::string piece(source.data);
    ReleasePages(source);
    for (auto word = piece.begin(); word != piece.end(); word += word_size) {
      std::reverse(word, word + word_size);
    }
    WF_RETURN_IF_ERROR(swapped.Append(piece));
  }
  return std::move(swapped).Finish();
}

// Removes the header from the front of `rest`, and returns its dictionary.
absl::StatusOr<std::string_view> TakeHeader(std::string_view& rest) {
  const auto truncated = [] {
    return Invalid("the file is truncated within its .npy header; copy or save it again");
  };
  if (!rest.starts_with(kNpyMagic)) return Invalid("this is not .npy data");
  if (rest.size() < kLengthOffset) return truncated();
  const int version = static_cast<uint8_t>(rest[kNpyMagic.size()]);
  if (version < 1 || version > 3) {
    return Invalid(".npy version ", version, " is unknown; save it as version 1, 2 or 3");
  }
  const size_t length_size = version == 1 ? 2 : 4;
  const size_t start = kLengthOffset + length_size;
  if (rest.size() < start) return truncated();
  uint32_t length = 0;
  std::memcpy(&length, &rest[kLengthOffset], length_size);
  if (rest.size() - start < length) return truncated();

  const std::string_view dictionary = rest.substr(start, length);
  rest.remove_prefix(start + length);
  return dictionary;
}

// UNIMPLEMENTED if the array is of a type that Warpfold lacks.
absl::StatusOr<Array> ReadArray(const SharedBytes& file) {
  std::string_view data = file.data;
  WF_ASSIGN_OR_RETURN(const std::string_view dictionary, TakeHeader(data));
  WF_ASSIGN_OR_RETURN(const Header header, HeaderParser(dictionary).Parse());
  WF_ASSIGN_OR_RETURN(const DType dtype, TypeOfDescr(header.descr));
  WF_ASSIGN_OR_RETURN(const int64_t count, ElementCount(header.shape));

  const size_t size = static_cast<size_t>(count) * SizeOf(dtype);
  if (data.size() < size) {
    return Invalid("the file is truncated: shape ", ShapeToString(header.shape), " of ",
                   Name(dtype), " needs ", size, " bytes but only ", data.size(),
                   " follow the header; copy or save it again");
  }
  Array array{dtype, {header.shape}, file.Slice(file.data.size() - data.size(), size)};
  if (header.fortran_order) array.layout.strides = DenseStrides(header.shape, Order::kColumnMajor);
  if (header.descr.starts_with('>')) {
    WF_ASSIGN_OR_RETURN(array.bytes, SwapBytes(array.bytes, SizeOf(PartOf(dtype))));
  }
  return array;
}

}  // namespace

absl::StatusOr<Contents> ReadNpy(const SharedBytes& file) {
  const absl::StatusOr<Array> array = ReadArray(file);
  if (array.ok()) return Contents{*array};
  if (!absl::IsUnimplemented(array.status())) return array.status();
  return Contents{{.bytes = file}, Invalid(array.status().message())};
}

absl::StatusOr<std::string> NpyHeader(DType dtype, const Layout& layout) {
  const auto* type = std::ranges::find(kTypeCodes, dtype, &TypeCode::first);
  if (type == kTypeCodes.end()) {
    return Invalid("NumPy files have no type for ", Name(dtype));
  }
  const bool fortran_order = StridesOf(layout) != DenseStrides(layout.shape);
  std::string dictionary =
      absl::StrCat("{'descr': '", SizeOf(dtype) == 1 ? "|" : "<", std::string(type->second),
                   "', 'fortran_order': ", fortran_order ? "True" : "False", ", 'shape': (",
                   absl::StrJoin(layout.shape, ", "), layout.shape.size() == 1 ? "," : "", "), }");

  // Blanks and a newline align the elements. At kMaxRank the length still fits version 1's 16 bits.
  constexpr size_t kAlignment = 64;
  const size_t unpadded = kLengthOffset + 2 + dictionary.size() + 1;
  dictionary.append((kAlignment - unpadded % kAlignment) % kAlignment, ' ').push_back('\n');
  std::string header(kNpyMagic);
  header += {1, 0, static_cast<char>(dictionary.size()), static_cast<char>(dictionary.size() >> 8)};
  return header + dictionary;
}

}  // namespace warpfold::cli
