#include "models/extraction/date.h"

#include <algorithm>
#include <map>
#include <vector>

#include "ggml/base/utf8.h"
#include "models/extraction/month_names.h"

namespace qwren::extraction {
namespace {

// Removes each time of day, such as 14:22, 14:22:01.5+01:00 or 14h22.
std::string remove_times(std::string text) {
  for (size_t i = 1; i + 1 < text.size(); ++i) {
    if ((text[i] != ':' && text[i] != 'h') || !is_digit(text[i - 1]) || !is_digit(text[i + 1])) continue;
    const size_t start = i >= 2 && is_digit(text[i - 2]) ? i - 2 : i - 1;
    const size_t end = std::min(text.find_first_not_of("0123456789:.+-", i + 1), text.size());
    std::fill_n(text.begin() + static_cast<std::ptrdiff_t>(start), end - start, ' ');
  }
  return text;
}

struct DateTokens {
  std::vector<std::string> numbers, words;
  std::string separators;  // the character after each number
};

DateTokens split_date_tokens(const std::string& text) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c & 0x80) != 0; };
  DateTokens tokens;
  for (auto start = text.begin(); start != text.end();) {
    auto end = start + 1;
    if (is_digit(*start)) {
      end = std::find_if_not(start, text.end(), is_digit);
      tokens.numbers.emplace_back(start, end);
      tokens.separators += end != text.end() ? *end : ' ';
    } else if (is_letter(*start)) {
      end = std::find_if_not(start, text.end(), is_letter);
      tokens.words.emplace_back(start, end);
    }
    start = end;
  }
  return tokens;
}

std::optional<std::string> make_iso_date(const std::string& year_digits, const std::string& month_digits,
                                         const std::string& day_digits) {
  if ((year_digits.size() != 2 && year_digits.size() != 4) || month_digits.size() > 2 || day_digits.size() > 2)
    return std::nullopt;
  int year = std::stoi(year_digits);
  if (year_digits.size() == 2) year += year < 69 ? 2000 : 1900;  // as POSIX strptime
  if (year < 1901 || year > 2099) return std::nullopt;           // The range excludes the Buddhist and Hijri years.
  const std::optional<int> serial = compute_date_serial(year, std::stoi(month_digits), std::stoi(day_digits));
  if (!serial) return std::nullopt;
  return format_iso_date(*serial);
}

std::optional<std::string> parse_cjk_date(const std::string& text, const std::vector<std::string>& numbers) {
  constexpr std::pair<const char*, int> era_offsets[] = {
      {"令和", 2018}, {"平成", 1988}, {"民國", 1911}, {"民国", 1911}};
  const auto contains = [&](const char* part) { return text.find(part) != std::string::npos; };
  const bool has_time = contains("時") || contains("时") || contains("시");
  if (numbers.size() < 3 || (numbers.size() > 3 && !has_time)) return std::nullopt;
  std::string year = numbers[0];
  for (const auto& [era, offset] : era_offsets) {
    if (contains(era) && year.size() <= 3) year = std::to_string(offset + std::stoi(year));
  }
  return make_iso_date(year, numbers[1], numbers[2]);
}

std::optional<std::string> parse_named_month_date(const DateTokens& tokens) {
  std::optional<int> month;
  bool is_weekday = false;
  for (const std::string& word : tokens.words) {
    const std::optional<int> candidate = find_month(word);
    if (!candidate) continue;
    if (month && !is_weekday) return std::nullopt;
    month = candidate;
    is_weekday = word == "mar";  // Before another month, it is Tuesday in French, Spanish or Italian.
  }
  if (!month) return std::nullopt;
  const size_t year_index = tokens.numbers[0].size() == 4 ? 0 : 1;
  return make_iso_date(tokens.numbers[year_index], std::to_string(*month), tokens.numbers[1 - year_index]);
}

ParsedDate parse_numeric_date(const DateTokens& tokens, const DateNotation& notation) {
  const std::vector<std::string>& numbers = tokens.numbers;
  const char separator = tokens.separators[0];
  // In "9-10 March 2024", the numbers are not a day and a month.
  const auto is_month = [](const std::string& word) { return word != "mar" && find_month(word); };
  if (tokens.separators[1] != separator || std::any_of(tokens.words.begin(), tokens.words.end(), is_month)) return {};

  std::map<DateOrder, std::string> candidates;
  const auto add_candidate = [&](DateOrder order, int year_index, int month_index, int day_index) {
    const std::optional<std::string> date =
        make_iso_date(numbers[year_index], numbers[month_index], numbers[day_index]);
    if (date) candidates[order] = *date;
  };
  add_candidate(DateOrder::day_first, 2, 1, 0);
  if (separator != '.' || !notation.has_decimal_comma || candidates.empty())
    add_candidate(DateOrder::month_first, 2, 0, 1);
  if (numbers[0].size() == 4 || separator == '-' || notation.may_be_year_first)
    add_candidate(DateOrder::year_first, 0, 1, 2);

  ParsedDate date;
  if (candidates.empty()) return date;
  const auto first = candidates.begin();
  if (candidates.size() == 1) date.order = first->first;
  const auto equals_first = [&](const auto& candidate) { return candidate.second == first->second; };
  if (std::all_of(candidates.begin(), candidates.end(), equals_first)) {
    date.value = first->second;
  } else if (notation.order && candidates.count(*notation.order) > 0) {
    date.value = candidates[*notation.order];
  }
  date.is_ambiguous = !date.value;
  return date;
}

}  // namespace

ParsedDate parse_date(std::string_view text, const DateNotation& record_notation) {
  const std::string normalized = remove_times(normalize_printed_text(text));
  const DateTokens tokens = split_date_tokens(normalized);
  const std::vector<std::string>& numbers = tokens.numbers;
  ParsedDate date;
  if (normalized.find("年") != std::string::npos || normalized.find("년") != std::string::npos) {
    date.value = parse_cjk_date(normalized, numbers);
  } else if (numbers.size() == 1 && numbers[0].size() == 8) {
    date.value = make_iso_date(numbers[0].substr(0, 4), numbers[0].substr(4, 2), numbers[0].substr(6));
  } else if (numbers.size() == 2) {
    date.value = parse_named_month_date(tokens);
  } else if (numbers.size() == 3) {
    date = parse_numeric_date(tokens, record_notation);
  }
  return date;
}

}  // namespace qwren::extraction
