#include "common/text.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace warpfold {

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 120;
  return absl::StrCat("'", absl::CHexEscape(std::string(text.substr(0, kLongest))),
                      text.size() > kLongest ? "...'" : "'");
}

}  // namespace warpfold
