#include "tools/spreadsheet/cell_comparison.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ggml/base/json.h"
#include "ggml/base/utf8.h"
#include "models/extraction/amount.h"
#include "models/extraction/date.h"
#include "tools/spreadsheet/csv.h"

namespace qwren::tools {
namespace {

std::string normalize_line_ends(const std::string& text) {
  std::string result;
  for (size_t index = 0; index < text.size(); ++index) {
    if (text[index] == '\n' && index > 0 && text[index - 1] == '\r') continue;
    result += text[index] == '\r' ? '\n' : text[index];
  }
  return result;
}

bool is_same_text(const Cell& written, const Cell& saved) {
  const std::string text = normalize_line_ends(saved.text);
  for (const std::string& form : {written.text, escape_formulas(written.text), escape_formulas(written.text, true)}) {
    if (normalize_line_ends(form) == text) return true;
    if (saved.type == Cell::Type::untyped && trim_spaces(form) == trim_spaces(text)) return true;
  }
  return false;
}

// A program that saves in a legacy encoding writes ? for each character that the encoding lacks.
bool is_lossy_encoding(const std::string& written, const std::string& saved) {
  if (saved.find('?') == std::string::npos) return false;
  const std::u32string original = decode_utf8(written), encoded = decode_utf8(saved);
  return std::equal(original.begin(), original.end(), encoded.begin(), encoded.end(),
                    [](char32_t a, char32_t b) { return a == b || (a > 0x7F && b == '?'); });
}

std::string translate_boolean(const std::string& text) {
  constexpr std::pair<std::string_view, std::string_view> translations[] = {
      {"true", "false"}, {"wahr", "falsch"}, {"vrai", "faux"}, {"verdadero", "falso"}, {"vero", "falso"}};
  const std::string word = to_lower(text);
  for (const auto& [true_word, false_word] : translations) {
    if (word == true_word || word == false_word) return word == true_word ? "true" : "false";
  }
  return "";
}

// Each argument has the possible meanings of one cell, in the same order of conventions.
CellMatch compare_meanings(const std::vector<double>& written, const std::vector<double>& saved, double tolerance) {
  const auto is_close = [&](double a, double b) { return std::abs(a - b) <= tolerance * std::abs(a); };
  if (written.empty() || saved.empty()) return CellMatch::different;
  if (written.size() == saved.size())
    return std::equal(written.begin(), written.end(), saved.begin(), is_close) ? CellMatch::equal
                                                                               : CellMatch::different;
  const bool has_common_meaning =
      std::find_first_of(written.begin(), written.end(), saved.begin(), saved.end(), is_close) != written.end();
  return has_common_meaning ? CellMatch::ambiguous : CellMatch::different;
}

// A program reads a date with dots day-first, but a document may print it month-first.
std::vector<double> parse_printed_dates(std::string text) {
  std::replace(text.begin(), text.end(), '.', '/');
  return parse_dates(text);
}

// Empty if `text` has several meanings. "25-12-24" may also start with its year.
std::vector<double> parse_unambiguous_date(const std::string& text) {
  std::vector<double> dates = parse_printed_dates(text);
  if (dates.size() != 1 || extraction::parse_date(text).is_ambiguous) return {};
  return dates;
}

bool is_iso_date(std::string_view text) {
  const std::vector<double> dates = parse_dates(text);
  return dates.size() == 1 && trim_spaces(text) == extraction::format_iso_date(static_cast<int>(dates[0]));
}

bool contains_value(const std::vector<double>& values, double value) {
  return std::find(values.begin(), values.end(), value) != values.end();
}

bool contains_dot(const std::string& text) { return text.find('.') != std::string::npos; }

std::ptrdiff_t count_digits(const std::string& text) { return std::count_if(text.begin(), text.end(), is_digit); }

// As in "007" and "+4930123".
bool has_redundant_prefix(std::string_view text) {
  return text.size() > 1 && (text[0] == '0' || text[0] == '+') && is_digit(text[1]);
}

// The value of an amount with a currency, such as "12,50 €".
std::vector<double> parse_currency_amount(const std::string& text, DecimalMark mark) {
  extraction::AmountNotation notation;
  if (mark != DecimalMark::unknown) notation.decimal_separator = mark == DecimalMark::point ? '.' : ',';
  const extraction::ParsedAmount amount = extraction::parse_amount(text, notation);
  if (!amount.value || !amount.notation.currency) return {};
  return {static_cast<double>(*amount.value) / extraction::amount_scale};
}

}  // namespace

void CellLocale::add_evidence(const Cell& written, const Cell& saved) {
  // Unchanged text may never have been parsed. An unchanged number was formatted again, or its locale is ours.
  const bool is_unchanged_text = written.type != Cell::Type::number && written.text == saved.text;
  if (is_unchanged_text || saved.type != Cell::Type::untyped) return;
  if (const std::optional<double> serial = parse_month_name_date(saved.text)) {
    has_month_names_ |= contains_value(parse_unambiguous_date(written.text), *serial);
    return;
  }
  const size_t mark = saved.text.find_last_of(".,");
  if (mark != std::string::npos && parse_numbers(saved.text).size() == 1 && saved.text.find(saved.text[mark]) == mark)
    (saved.text[mark] == '.' ? has_point_ : has_comma_) = true;
  if (mark != std::string::npos || parse_dates(saved.text).size() != 1) return;
  // A number above 12 can only be the day.
  const std::string_view text = trim_spaces(saved.text);
  const size_t first = text.find_first_of("/-"), second = text.find_first_of("/-", first + 1);
  if (first > 2) return;
  has_day_first_ |= first == 2 && text.substr(0, 2) > "12";
  has_month_first_ |= second == first + 3 && text.substr(first + 1, 2) > "12";
}

DecimalMark CellLocale::get_decimal_mark() const {
  if (has_point_ == has_comma_) return DecimalMark::unknown;
  return has_point_ ? DecimalMark::point : DecimalMark::comma;
}

std::optional<extraction::DateOrder> CellLocale::get_date_order() const {
  if (has_day_first_ == has_month_first_) return std::nullopt;
  return has_day_first_ ? extraction::DateOrder::day_first : extraction::DateOrder::month_first;
}

CellMatch CellLocale::compare_cells(const Cell& written, const Cell& saved, const Cell& typed) const {
  if (written.text == saved.text || is_same_text(written, saved)) return CellMatch::equal;
  if (is_lossy_encoding(written.text, saved.text)) return CellMatch::ambiguous;
  // Programs do not reformat a cell that they hold as text.
  if (written.type == Cell::Type::text && saved.type != Cell::Type::untyped) return CellMatch::different;
  if (const std::string boolean = translate_boolean(written.text); !boolean.empty())
    return boolean == translate_boolean(saved.text) ? CellMatch::equal : CellMatch::different;
  const std::vector<double> dates = parse_printed_dates(written.text);
  return dates.empty() ? compare_numbers(written, saved) : compare_dates(dates, written, saved, typed);
}

// A change is ignored only if it adds no information, or if no user would type it.
CellMatch CellLocale::compare_dates(const std::vector<double>& meanings, const Cell& written, const Cell& saved,
                                    const Cell& typed) const {
  const std::vector<double> serials = parse_numbers(saved.text);
  if (serials.size() == 1 && contains_value(meanings, serials[0])) return CellMatch::equal;
  if (is_iso_date(saved.text) && !is_iso_date(written.text)) return CellMatch::different;
  // The same numbers in the same order resolve nothing. A program that parses dots also writes them.
  const bool has_lost_dots = contains_dot(written.text) && !contains_dot(saved.text);
  if (meanings.size() == 2 && !has_lost_dots && parse_printed_dates(saved.text) == meanings) return CellMatch::equal;

  const std::vector<double> after = parse_dates(saved.text, get_date_order());
  std::vector<double> known = parse_unambiguous_date(written.text);
  if (known.empty()) known = parse_dates(typed.text);
  if (known.size() == 1 && contains_value(after, known[0]))
    return after.size() == 1 ? CellMatch::equal : CellMatch::ambiguous;
  // Where other dates have gained month names, this one may be the program's guess.
  const std::optional<double> named_date = parse_month_name_date(saved.text);
  const bool may_be_guess = has_month_names_ && named_date && contains_value(meanings, *named_date);
  return may_be_guess ? CellMatch::ambiguous : CellMatch::different;
}

CellMatch CellLocale::compare_numbers(const Cell& written, const Cell& saved) const {
  const bool is_number = written.type == Cell::Type::number;
  const std::vector<double> before = parse_numbers(written.text, is_number ? DecimalMark::point : DecimalMark::unknown);
  const std::vector<double> after =
      parse_numbers(saved.text, saved.type == Cell::Type::number ? DecimalMark::point : get_decimal_mark());
  const CellMatch match = compare_meanings(before, after, is_number ? 1e-14 : 0);
  // Programs add neither a prefix nor digits to text, so "1234.00" for "1.234" is the user's.
  const bool has_prefix = has_redundant_prefix(written.text);
  if (!is_number && !has_prefix && has_redundant_prefix(saved.text)) return CellMatch::different;
  if (before.size() == 2 && count_digits(saved.text) > count_digits(written.text)) return CellMatch::different;
  // Programs drop that prefix and digits after the 15th, but so may a user who corrects an identifier.
  const bool is_long = count_digits(written.text) > 15;
  if (match == CellMatch::equal && !is_number && (has_prefix || is_long)) return CellMatch::ambiguous;
  if (match != CellMatch::different || saved.type != Cell::Type::untyped) return match;
  // CSV is saved as displayed, such as 1.23E+15.
  const double tolerance = saved.text.find('E') != std::string::npos ? 5e-3 : is_long ? 1e-14 : 0;
  return compare_meanings(before, after, tolerance) == CellMatch::different ? match : CellMatch::ambiguous;
}

Cell CellLocale::infer_value(const Cell& cell) const {
  if (cell.type == Cell::Type::number || cell.type == Cell::Type::date) return cell;
  const std::vector<double> dates = parse_dates(cell.text, get_date_order());
  if (dates.size() == 1) return {extraction::format_iso_date(static_cast<int>(dates[0])), Cell::Type::date};
  std::vector<double> numbers = parse_numbers(cell.text, get_decimal_mark());
  if (numbers.empty()) numbers = parse_currency_amount(cell.text, get_decimal_mark());
  const bool is_exact = count_digits(cell.text) <= 15;
  return numbers.size() == 1 && is_exact ? Cell{Json(numbers[0]).dump(), Cell::Type::number} : Cell();
}

}  // namespace qwren::tools
