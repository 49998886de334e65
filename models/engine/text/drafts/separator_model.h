// Learns how an answer spells the expected text's separators: a line break as a space, a column gap as " | ".
#pragma once

#include <map>
#include <optional>
#include <string>

namespace qwren {

class SeparatorModel {
 public:
  // `next_word` follows the separator in the expected text.
  void record(std::string_view expected_separator, std::string_view next_word, std::string_view actual_separator);
  std::string predict(std::string_view expected_separator, std::string_view next_word) const;

 private:
  struct Rule {
    std::optional<std::string> replacement;  // absent if the answer keeps the whitespace
    int vote_count = 1;
  };

  static constexpr int max_vote_count = 3;

  std::map<std::string, Rule> rules_{{" ", {std::nullopt, max_vote_count}}};  // A space between words rarely changes.
};

}  // namespace qwren
