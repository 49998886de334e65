// Numbers and dates as spreadsheet programs store and format them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "models/extraction/calendar.h"

namespace qwren::tools {

// Excel's serial numbers are wrong before March 1900.
constexpr int min_date_serial = 61, max_date_serial = 2'958'465;

enum class DecimalMark { unknown, point, comma };

// Every value that `text` can mean: none, one, or two for text such as "1,234" if `mark` is unknown.
std::vector<double> parse_numbers(std::string_view text, DecimalMark mark = DecimalMark::unknown);
// Likewise, as serial numbers. `order` applies only to text such as "03/04/2020": a date with dots is day-first.
std::vector<double> parse_dates(std::string_view text, std::optional<extraction::DateOrder> order = {});
// The serial number of text such as "9 Mar 2024" that has no other content but a weekday.
std::optional<double> parse_month_name_date(std::string_view text);

std::string_view trim_spaces(std::string_view text);

}  // namespace qwren::tools
