#include "models/engine/text/drafts/separator_model.h"

#include <algorithm>

#include "ggml/base/error.h"
#include "ggml/base/utf8.h"

namespace qwren {
namespace {

// Punctuation that touches a word belongs to the text, so only the middle is subject to a rule.
struct SeparatorParts {
  std::string_view prefix, middle, suffix;
};

SeparatorParts split_separator(std::string_view separator) {
  constexpr std::string_view whitespace = " \t\r\n\f";
  const size_t begin = separator.find_first_of(whitespace);
  if (begin == std::string_view::npos) return {separator, {}, {}};
  if (separator == "-\n") return {{}, separator, {}};  // An answer may join a hyphenated word.
  const size_t end = separator.find_last_of(whitespace) + 1;
  return {separator.substr(0, begin), separator.substr(begin, end - begin), separator.substr(end)};
}

// All runs of two or more spaces share a rule. A space before a number has its own, since it may start a table's cell.
std::string make_rule_key(std::string_view middle, std::string_view next_word) {
  std::string key;
  for (const char c : middle) {
    if (c != ' ' || !ends_with(key, "  ")) key += c;
  }
  if (key == " " && !next_word.empty() && is_digit(next_word[0])) key += '0';
  return key;
}

}  // namespace

// A majority vote (Boyer and Moore, 1981) that saturates, so that a rule survives an exception but follows a new style.
void SeparatorModel::record(std::string_view expected_separator, std::string_view next_word,
                            std::string_view actual_separator) {
  const auto [prefix, middle, suffix] = split_separator(expected_separator);
  if (middle.empty() || !starts_with(actual_separator, prefix)) return;
  actual_separator.remove_prefix(prefix.size());
  if (!ends_with(actual_separator, suffix)) return;
  actual_separator.remove_suffix(suffix.size());

  Rule observed;
  if (actual_separator != middle) observed.replacement = actual_separator;
  Rule& rule = rules_[make_rule_key(middle, next_word)];
  const bool is_confirmed = rule.replacement.value_or(std::string(middle)) == actual_separator;
  rule.vote_count = std::min(rule.vote_count + (is_confirmed ? 1 : -1), max_vote_count);
  if (rule.vote_count == 0) rule = std::move(observed);
}

std::string SeparatorModel::predict(std::string_view expected_separator, std::string_view next_word) const {
  const auto [prefix, middle, suffix] = split_separator(expected_separator);
  const auto rule = rules_.find(make_rule_key(middle, next_word));
  if (rule == rules_.end() || !rule->second.replacement) return std::string(expected_separator);
  return concat(prefix, *rule->second.replacement, suffix);
}

}  // namespace qwren
