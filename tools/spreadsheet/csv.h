// Writes CSV that a spreadsheet program opens safely, and reads what such a program saves.
#pragma once

#include <string_view>

#include "tools/spreadsheet/table.h"

namespace qwren::tools {

// Excel needs it to detect UTF-8.
constexpr std::string_view csv_byte_order_mark = "\xEF\xBB\xBF";

// Inserts a ' wherever a formula could start. It is idempotent. `is_legacy` selects 0.2.0's rules.
std::string escape_formulas(const std::string& text, bool is_legacy = false);
std::string format_csv_row(const CellRow& cells, bool is_legacy = false);

// Takes the separator from a line "sep=;", or else from the header. Bytes that are not UTF-8 are decoded as
// Windows-1252.
Table read_csv(std::string_view bytes);

}  // namespace qwren::tools
