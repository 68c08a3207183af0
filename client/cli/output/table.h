// Text in aligned columns.
#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace warpfold::cli {

// `text` with its control characters escaped, so that it stays one line and inert in a terminal.
std::string OneLine(const std::string& text);

// Rows of equally many cells, which may hold any text.
class Table {
 public:
  enum class Color { kPlain, kRed, kYellow };

  // Cells start at the left of their column, except in the columns with these numbers.
  explicit Table(std::set<size_t> right_aligned = {}) : right_aligned_(std::move(right_aligned)) {}

  void Add(std::vector<std::string> cells, Color color = Color::kPlain);

  // A row for each item, with the heading beside the first.
  template <typename Item, typename Describe>
  void AddList(std::string heading, const std::vector<Item>& items, Describe describe) {
    for (const Item& item : items) Add({std::exchange(heading, ""), describe(item)});
  }

  // A column of empty cells takes no room.
  std::string ToString() const;

 private:
  struct Row {
    std::vector<std::string> cells;
    Color color;
  };

  std::set<size_t> right_aligned_;
  std::vector<Row> rows_;
  std::vector<size_t> widths_;
};

}  // namespace warpfold::cli
