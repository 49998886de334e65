// The cells of one sheet, in any file format.
#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "models/extraction/printed_text.h"

namespace qwren::tools {

struct Cell {
  // An `untyped` cell is a CSV field that a spreadsheet program may have parsed and formatted again.
  enum class Type { blank, text, untyped, number, date, boolean };

  std::string text{};  // a JSON number, YYYY-MM-DD, true or false for those types
  Type type = Type::blank;
  bool is_highlighted = false;
};

using CellRow = std::vector<Cell>;

// Headers match in any letter case, with any padding, and with spaces for underscores.
inline std::string normalize_header(std::string text) {
  std::replace(text.begin(), text.end(), '_', ' ');
  return extraction::normalize_printed_text(text);
}

// Every header row has this cell, by which it is told from a title above it.
inline bool is_file_header(const Cell& cell) { return normalize_header(cell.text) == "file"; }

inline bool has_file_header(const CellRow& row) { return std::any_of(row.begin(), row.end(), is_file_header); }

// What was read from a file.
struct Table {
  static constexpr size_t max_bytes = 256 << 20, max_cell_count = 8'000'000;

  std::vector<CellRow> rows;            // without blank rows; their lengths may differ
  std::set<std::string> omitted_parts;  // descriptions of what the file holds besides `rows`, such as "formulas"
};

}  // namespace qwren::tools
