// Tells a user's change to a cell from a spreadsheet program's change to its spelling.
#pragma once

#include "tools/spreadsheet/cell_values.h"
#include "tools/spreadsheet/table.h"

namespace qwren::tools {

enum class CellMatch { equal, ambiguous, different };

// The conventions of the program that saved a file.
class CellLocale {
 public:
  // Infers them from pairs of cells. Where the evidence conflicts, a convention stays unknown.
  void add_evidence(const Cell& written, const Cell& saved);

  // `typed` is the value that `written` is known to mean, if any.
  CellMatch compare_cells(const Cell& written, const Cell& saved, const Cell& typed = {}) const;
  // A number or date cell, if `cell` has exactly one such meaning; otherwise a blank cell.
  Cell infer_value(const Cell& cell) const;

 private:
  DecimalMark get_decimal_mark() const;
  std::optional<extraction::DateOrder> get_date_order() const;
  CellMatch compare_dates(const std::vector<double>& meanings, const Cell& written, const Cell& saved,
                          const Cell& typed) const;
  CellMatch compare_numbers(const Cell& written, const Cell& saved) const;

  bool has_point_ = false, has_comma_ = false, has_day_first_ = false, has_month_first_ = false,
       has_month_names_ = false;
};

}  // namespace qwren::tools
