#include "client/cli/output/table.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace warpfold::cli {
namespace {

// Wider cells stick out, so that one odd name does not pad every other row.
constexpr size_t kWidestColumn = 100;

// The characters of UTF-8 text.
size_t WidthOf(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

// The bytes of the control character that starts `text`, or 0. Terminals also obey U+0080 to
// U+009F.
size_t ControlLength(absl::string_view text) {
  if (absl::ascii_iscntrl(text[0])) return 1;
  return text.size() > 1 && text[0] == '\xC2' && (text[1] & 0xE0) == 0x80 ? 2 : 0;
}

}  // namespace

std::string OneLine(const std::string& text) {
  std::string line;
  for (absl::string_view rest = text; !rest.empty();) {
    const size_t control = ControlLength(rest);
    line += control > 0 ? absl::CHexEscape(rest.substr(0, control)) : std::string(1, rest[0]);
    rest.remove_prefix(std::max<size_t>(control, 1));
  }
  return line;
}

void Table::Add(std::vector<std::string> cells, Color color) {
  widths_.resize(cells.size());
  for (size_t k = 0; k < cells.size(); ++k) {
    cells[k] = OneLine(cells[k]);
    widths_[k] = std::max(widths_[k], std::min(WidthOf(cells[k]), kWidestColumn));
  }
  rows_.push_back({std::move(cells), color});
}

std::string Table::ToString() const {
  std::string text;
  for (const auto& [cells, color] : rows_) {
    std::string line;
    for (size_t k = 0; k < cells.size(); ++k) {
      if (widths_[k] == 0) continue;
      const std::string padding(widths_[k] - std::min(WidthOf(cells[k]), widths_[k]), ' ');
      line += right_aligned_.contains(k) ? padding + cells[k] : cells[k] + padding;
      line += "  ";
    }
    absl::StripTrailingAsciiWhitespace(&line);
    if (color != Color::kPlain) {
      line = absl::StrCat(color == Color::kRed ? "\033[31m" : "\033[33m", line, "\033[0m");
    }
    absl::StrAppend(&text, line, "\n");
  }
  return text;
}

}  // namespace warpfold::cli
