// What the codecs check of any field.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <string_view>

#include "common/status.h"
#include "common/text.h"

namespace warpfold::codec {

inline bool IsUtf8(std::string_view text) {
  constexpr std::array<char32_t, 5> kLowestOfLength = {0, 0, 0x80, 0x800, 0x10000};
  for (size_t at = 0; at < text.size();) {
    const auto lead = static_cast<unsigned char>(text[at++]);
    const int length = std::countl_one(lead);
    if (length == 0) continue;
    if (length == 1 || length > 4) return false;
    char32_t code = lead & (0x7f >> length);
    for (int k = 1; k < length; ++k) {
      if (at == text.size() || (text[at] & 0xc0) != 0x80) return false;
      code = code << 6 | (text[at++] & 0x3f);
    }
    const bool surrogate = code >= 0xd800 && code < 0xe000;
    if (code < kLowestOfLength[length] || code > 0x10ffff || surrogate) return false;
  }
  return true;
}

// A server cannot parse a message with a malformed string, and so could not say what is wrong.
template <typename... Texts>
absl::Status CheckUtf8(const Texts&... texts) {
  for (const std::string_view text : {std::string_view(texts)...}) {
    if (!IsUtf8(text)) return Invalid(Quoted(text), " is not valid UTF-8");
  }
  return absl::OkStatus();
}

inline absl::Status CheckCount(const char* field, size_t count, size_t most) {
  if (count <= most) return absl::OkStatus();
  return Invalid(field, " has ", count, " entries; the most is ", most);
}

// Within("field[index]", result), which builds that text only for an error.
template <typename T>
absl::StatusOr<T> WithinEntry(const char* field, size_t index, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Within(absl::StrCat(field, "[", index, "]"), result.status());
}

}  // namespace warpfold::codec
