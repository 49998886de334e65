#include "tools/spreadsheet/cell_values.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "ggml/base/error.h"
#include "ggml/base/utf8.h"
#include "models/extraction/date.h"
#include "models/extraction/month_names.h"

namespace qwren::tools {
namespace {

size_t count_leading_digits(std::string_view text) {
  return std::min(text.find_first_not_of("0123456789"), text.size());
}

// The size of the thousands separator that `text` starts with, or 0.
size_t measure_group_separator(std::string_view text, char decimal_mark) {
  for (const std::string_view separator : {decimal_mark == '.' ? "," : ".", " ", "'", "’", "\u00A0", "\u202F"}) {
    if (starts_with(text, separator) && count_leading_digits(text.substr(separator.size())) == 3)
      return separator.size();
  }
  return 0;
}

std::optional<double> parse_with_decimal_mark(std::string_view text, char decimal_mark) {
  std::string normalized;
  const auto copy_bytes = [&](size_t count) {
    normalized += text.substr(0, count);
    text.remove_prefix(count);
  };
  if (starts_with(text, "-") || starts_with(text, "+")) copy_bytes(1);
  const size_t digit_count = count_leading_digits(text);
  if (digit_count == 0) return std::nullopt;
  const bool can_have_groups = digit_count <= 3 && text[0] != '0';
  copy_bytes(digit_count);
  while (can_have_groups && measure_group_separator(text, decimal_mark) > 0) {
    text.remove_prefix(measure_group_separator(text, decimal_mark));
    copy_bytes(3);
  }
  if (!text.empty() && text[0] == decimal_mark) {
    normalized += '.';
    text.remove_prefix(1);
  }
  if (text.find_first_not_of("0123456789eE+-") != std::string_view::npos) return std::nullopt;
  copy_bytes(text.size());
  // Reused, because constructing a stream takes longer than parsing.
  thread_local TextReader stream("");
  stream.clear();
  stream.str(normalized);
  double value = 0;
  if (!(stream >> value) || !stream.eof()) return std::nullopt;
  return value;
}

void add_valid_date(std::vector<double>& serials, int year, int month, int day) {
  const std::optional<int> serial = extraction::compute_date_serial(year, month, day);
  if (!serial || *serial < min_date_serial) return;
  if (serials.empty() || serials[0] != *serial) serials.push_back(*serial);
}

std::vector<double> parse_numeric_dates(std::string_view text, std::optional<extraction::DateOrder> order) {
  int parts[3] = {};
  size_t sizes[3] = {};
  char separator = 0;
  for (int index = 0; index < 3; ++index) {
    if (index > 0) {
      if (text.empty() || std::string_view("-/.").find(text[0]) == std::string_view::npos) return {};
      separator = text[0];
      text.remove_prefix(1);
    }
    sizes[index] = count_leading_digits(text);
    if (sizes[index] == 0 || sizes[index] > 4) return {};
    std::from_chars(text.data(), text.data() + sizes[index], parts[index]);
    text.remove_prefix(sizes[index]);
  }
  std::vector<double> serials;
  if (!text.empty()) return serials;
  if (sizes[0] == 4) {
    add_valid_date(serials, parts[0], parts[1], parts[2]);
  } else if (sizes[2] == 2 || sizes[2] == 4) {
    const int century = parts[2] < 30 ? 2000 : 1900;  // as in Excel and LibreOffice
    const int year = sizes[2] == 2 ? century + parts[2] : parts[2];
    add_valid_date(serials, year, parts[1], parts[0]);
    if (separator != '.') add_valid_date(serials, year, parts[0], parts[1]);
    if (serials.size() == 2 && order) return {serials[order == extraction::DateOrder::day_first ? 0 : 1]};
  }
  return serials;
}

}  // namespace

std::string_view trim_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

std::vector<double> parse_numbers(std::string_view text, DecimalMark mark) {
  text = trim_spaces(text);
  const std::optional<double> with_point = parse_with_decimal_mark(text, '.');
  const std::optional<double> with_comma = parse_with_decimal_mark(text, ',');
  if (!with_point && !with_comma) return {};
  if (!with_point || !with_comma || *with_point == *with_comma) return {with_point ? *with_point : *with_comma};
  if (mark == DecimalMark::unknown) return {*with_point, *with_comma};
  return {mark == DecimalMark::point ? *with_point : *with_comma};
}

std::vector<double> parse_dates(std::string_view text, std::optional<extraction::DateOrder> order) {
  text = trim_spaces(text);
  // Some programs save a date as a timestamp.
  for (const std::string_view midnight : {" 00:00:00", "T00:00:00", " 00:00", " 0:00"}) {
    if (ends_with(text, midnight)) text.remove_suffix(midnight.size());
  }
  if (const std::optional<double> serial = parse_month_name_date(text)) return {*serial};
  return parse_numeric_dates(text, order);
}

std::optional<double> parse_month_name_date(std::string_view text) {
  constexpr std::string_view ignored_words = "st nd rd th de monday tuesday wednesday thursday friday saturday sunday";
  if (text.find_first_not_of("0123456789 -/.,") == std::string_view::npos) return std::nullopt;
  // extraction::parse_date skips unknown words and times, which may be what the user added.
  const std::string normalized = extraction::normalize_printed_text(text) + ' ';
  bool has_month = false;
  for (size_t start = 0, end = 0; start < normalized.size(); start = end + 1) {
    end = normalized.find_first_of(" -/.,", start);
    std::string_view word = std::string_view(normalized).substr(start, end - start);
    word.remove_prefix(count_leading_digits(word));
    if (word.empty() || extraction::contains_word(ignored_words, word)) continue;
    if (!extraction::find_month(word)) return std::nullopt;
    has_month = true;
  }
  const std::optional<std::string> date = has_month ? extraction::parse_date(text).value : std::nullopt;
  if (!date) return std::nullopt;
  return parse_numeric_dates(*date, {}).at(0);
}

}  // namespace qwren::tools
