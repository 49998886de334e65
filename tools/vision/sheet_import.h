// Finds a user's edits by comparing a saved sheet with the results that it was written from.
#pragma once

#include "tools/vision/sheet_layout.h"

namespace qwren::tools {

struct SheetImport {
  std::set<size_t> changed_records;     // indices of the records whose edits changed
  std::vector<std::string> added_ids;   // of the user's columns, in the sheet's order
  std::set<std::string> omitted_parts;  // descriptions of what a rewritten sheet would lose
  size_t changed_cell_count = 0, missing_row_count = 0;
  std::vector<std::string> missing_columns;  // names
};

// Updates the edits of `records`. Throws if `table` has no `file` column, has headers that match
// ambiguously, or has rows but none of `records`.
SheetImport import_sheet(const Table& table, const SheetLayout& layout, std::vector<SheetRecord>& records);

}  // namespace qwren::tools
