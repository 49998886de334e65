// The Gregorian calendar. A serial number counts days from 1899-12-30, as in spreadsheet programs.
#pragma once

#include <optional>
#include <string>

namespace qwren::extraction {

enum class DateOrder { day_first, month_first, year_first };

// A `month` of 13 is the next January.
inline int compute_month_start_serial(int year, int month) {
  // Years start in March here, so that a leap day is the last.
  const int years = month < 3 ? year - 1 : year, months = month < 3 ? month + 9 : month - 3;
  return 365 * years + years / 4 - years / 100 + years / 400 + (153 * months + 2) / 5 - 693'899;
}

// Returns nothing if there is no such date.
inline std::optional<int> compute_date_serial(int year, int month, int day) {
  if (month < 1 || month > 12 || day < 1) return std::nullopt;
  const int serial = compute_month_start_serial(year, month) + day - 1;
  if (serial >= compute_month_start_serial(year, month + 1)) return std::nullopt;
  return serial;
}

// Returns YYYY-MM-DD, for a year from 1900 to 9999.
inline std::string format_iso_date(int serial) {
  int year = 1900 + serial / 366, month = 1;
  while (compute_month_start_serial(year + 1, 1) <= serial) ++year;
  while (compute_month_start_serial(year, month + 1) <= serial) ++month;
  const int day = serial - compute_month_start_serial(year, month) + 1;
  return std::to_string(year * 10'000 + month * 100 + day).insert(6, "-").insert(4, "-");
}

}  // namespace qwren::extraction
