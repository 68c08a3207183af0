#include "server/engine/state/state_format.h"

#include <algorithm>
#include <array>
#include <bit>

#include "absl/strings/str_join.h"
#include "common/spec.h"
#include "common/status.h"
#include "common/text.h"
#include "server/plan/plan.h"

namespace warpfold {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "WARPFOLD";
constexpr int64_t kVersion = 1;
constexpr int64_t kWordBytes = 8;
constexpr int64_t kAlignment = 16;
constexpr int64_t kLongestHeader = int64_t{8} << 20;  // Past the longest signature there can be.
constexpr int64_t kMostOutputs = int64_t{1} << 48;    // Keeps the offsets within 64 bits.

int64_t Padded(int64_t bytes) { return CeilDiv(bytes, kAlignment) * kAlignment; }

void AppendWord(std::string& out, int64_t word) {
  out.append(std::bit_cast<std::array<char, kWordBytes>>(word).data(), kWordBytes);
}

absl::Status Damaged() {
  return absl::InvalidArgumentError("the partial state's header is damaged");
}

std::string TypeNames(std::span<const DType> types) {
  return absl::StrJoin(types, ", ", [](std::string* out, DType type) { *out += Name(type); });
}

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  absl::StatusOr<std::string_view> Text(int64_t size) {
    if (size > std::ssize(rest_)) return Damaged();
    const std::string_view text = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return text;
  }

  absl::StatusOr<int64_t> Word(int64_t lowest = INT64_MIN, int64_t highest = INT64_MAX) {
    WF_ASSIGN_OR_RETURN(const std::string_view bytes, Text(kWordBytes));
    int64_t word = 0;
    bytes.copy(reinterpret_cast<char*>(&word), kWordBytes);
    if (word < lowest || word > highest) return Damaged();
    return word;
  }

 private:
  std::string_view rest_;
};

}  // namespace

absl::StatusOr<int64_t> StateHeader::SizeFromPrefix(std::string_view prefix) {
  if (!prefix.starts_with(kMagic)) return Invalid("it is not a Warpfold partial state");
  Reader reader(prefix.substr(kMagic.size()));
  WF_ASSIGN_OR_RETURN(const int64_t version, reader.Word());
  if (version != kVersion) {
    return Invalid("the partial state has format version ", version, "; this server reads version ",
                   kVersion);
  }
  WF_ASSIGN_OR_RETURN(const int64_t size, reader.Word(kPrefixBytes, kLongestHeader));
  if (size != Padded(size)) return Damaged();
  return size;
}

absl::StatusOr<StateHeader> StateHeader::Parse(std::string_view header) {
  StateHeader parsed;
  Reader reader(header);
  WF_RETURN_IF_ERROR(reader.Text(kPrefixBytes).status());
  WF_ASSIGN_OR_RETURN(parsed.count, reader.Word(0, kMaxElements));
  WF_ASSIGN_OR_RETURN(const int64_t inputs, reader.Word(1, kMaxInputs));
  for (int64_t k = 0; k < inputs; ++k) {
    WF_ASSIGN_OR_RETURN(const std::string_view name, reader.Text(kWordBytes));
    const absl::StatusOr<DType> type = ParseDType(name.substr(0, name.find('\0')));
    if (!type.ok()) return Damaged();
    parsed.inputs.push_back(*type);
  }
  WF_ASSIGN_OR_RETURN(const int64_t rank, reader.Word(0, kMaxRank));
  parsed.shape.resize(rank);
  for (int64_t& extent : parsed.shape) {
    WF_ASSIGN_OR_RETURN(extent, reader.Word());
  }
  if (!ElementCount(parsed.shape).ok()) return Damaged();
  WF_ASSIGN_OR_RETURN(const int64_t length, reader.Word(0));
  WF_ASSIGN_OR_RETURN(parsed.signature, reader.Text(length));
  return parsed;
}

std::string StateHeader::Serialize() const {
  std::string body;
  AppendWord(body, count);
  AppendWord(body, std::ssize(inputs));
  for (const DType type : inputs) {
    std::string name = Name(type);
    name.resize(kWordBytes);
    body += name;
  }
  AppendWord(body, std::ssize(shape));
  for (const int64_t extent : shape) AppendWord(body, extent);
  AppendWord(body, std::ssize(signature));
  body += signature;

  const int64_t size = Padded(kPrefixBytes + std::ssize(body));
  std::string header(kMagic);
  AppendWord(header, kVersion);
  AppendWord(header, size);
  header += body;
  header.resize(size);
  return header;
}

absl::StatusOr<std::vector<int64_t>> FieldOffsets(int64_t header_bytes, const Shape& shape,
                                                  std::span<const fold::Part> parts) {
  WF_ASSIGN_OR_RETURN(const int64_t outputs, ElementCount(shape));
  std::vector<int64_t> offsets = {header_bytes};
  for (const fold::Part& part : parts) {
    if (outputs > kMostOutputs / part.width()) {
      return Invalid("a partial state of shape ", ShapeToString(shape), " would fit no memory");
    }
    for (const fold::Input& field : part.fields()) {
      offsets.push_back(offsets.back() + Padded(outputs * part.width() * SizeOf(field.dtype)));
    }
  }
  return offsets;
}

absl::Status CheckState(const StateHeader& header, int64_t header_bytes, int64_t bytes,
                        const StateHeader& wanted, std::span<const fold::Part> parts) {
  if (header.signature != wanted.signature) {
    // Only the start of a long text is quoted, so both start at the first reduction that differs.
    const size_t same =
        std::ranges::mismatch(header.signature, wanted.signature).in1 - header.signature.begin();
    const size_t start = std::string_view(header.signature).substr(0, same).rfind(';') + 1;
    return Invalid("the partial state is of another fold: it has ",
                   Quoted(header.signature.substr(start)), " where the request has ",
                   Quoted(wanted.signature.substr(start)));
  }
  if (header.inputs != wanted.inputs) {
    return Invalid("the partial state is of inputs of type ", TypeNames(header.inputs), ", not ",
                   TypeNames(wanted.inputs));
  }
  if (header.shape != wanted.shape) {
    return Invalid("the partial state has results of shape ", ShapeToString(header.shape), ", not ",
                   ShapeToString(wanted.shape));
  }
  WF_ASSIGN_OR_RETURN(const auto offsets, FieldOffsets(header_bytes, header.shape, parts));
  return bytes == offsets.back() ? absl::OkStatus() : CutShort(bytes, offsets.back());
}

absl::Status CutShort(int64_t bytes, int64_t needed) {
  return Invalid("the partial state has ", bytes, " bytes where it needs ", needed,
                 "; it was cut short or damaged");
}

}  // namespace warpfold
