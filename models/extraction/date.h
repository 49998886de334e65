// Parses a printed date.
#pragma once

#include "models/extraction/calendar.h"
#include "models/extraction/printed_text.h"

namespace qwren::extraction {

// What settles a date such as 03/04/2024.
struct DateNotation {
  std::optional<DateOrder> order{};
  bool has_decimal_comma = false;  // No locale with it writes 03.04.2024 month first.
  bool may_be_year_first = false;  // even in 24/03/09
};

// The value is YYYY-MM-DD.
struct ParsedDate : ParseResult<std::string> {
  std::optional<DateOrder> order{};  // of a numeric date that has only one valid order
};

// A weekday and a time of day are ignored.
ParsedDate parse_date(std::string_view text, const DateNotation& record_notation = {});

}  // namespace qwren::extraction
