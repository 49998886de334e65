// A context-free grammar over bytes. A schema is compiled to one, and a Matcher parses text with it.
#pragma once

#include <bitset>
#include <climits>
#include <string_view>
#include <vector>

namespace qwren::schema {

using RuleId = int;
using ByteSet = std::bitset<256>;
constexpr int unbounded = INT_MAX;

struct Rule {
  enum Kind { byte, sequence, choice, repeat, state, unordered };

  Kind kind;
  std::vector<RuleId> parts;  // A repeat has exactly one.
  ByteSet bytes{};
  int min_count = 0;
  int max_count = 0;
  int distance = 0;                 // For a state, the fewest characters that lead to an accepting state.
  int required_count = 0;           // For an unordered rule, see `add_unordered`.
  bool is_last_repeatable = false;  // For an unordered rule, whether its last element may appear many times.
  bool is_productive = false;       // Whether any text matches it.
};

class Grammar {
 public:
  static constexpr size_t max_rule_count = 500'000;

  RuleId add_byte_range(int first_byte, int last_byte);
  RuleId add_byte_set(std::string_view bytes);
  RuleId add_literal(std::string_view text);
  RuleId add_sequence(std::vector<RuleId> parts) { return add_rule({Rule::sequence, std::move(parts)}); }
  // A choice without parts matches nothing. `add_alternative` extends it later, which allows recursive rules.
  RuleId add_choice(std::vector<RuleId> parts = {}) { return add_rule({Rule::choice, std::move(parts)}); }
  void add_alternative(RuleId choice_rule, RuleId part) { rules_[choice_rule].parts.push_back(part); }
  RuleId add_repeat(RuleId part, int min_count, int max_count) {
    return add_rule({Rule::repeat, {part}, {}, min_count, max_count});
  }
  RuleId add_optional(RuleId part) { return add_repeat(part, 0, 1); }
  // A DFA state, in a text of at most `max_length` characters. Its parts are pairs of a character and a target state.
  RuleId add_state(int distance, int max_length) { return add_rule({Rule::state, {}, {}, 0, max_length, distance}); }
  void add_transition(RuleId state_rule, RuleId character, RuleId target) {
    rules_[state_rule].parts.insert(rules_[state_rule].parts.end(), {character, target});
  }
  // Matches `min_count` to `max_count` distinct `elements`, with `separator` between them. The first `required_count`
  // must all appear, in their order; the others may appear anywhere. `separator` is stored as the last part.
  RuleId add_unordered(std::vector<RuleId> elements, RuleId separator, int required_count, int min_count, int max_count,
                       bool is_last_repeatable = false) {
    elements.push_back(separator);
    return add_rule(
        {Rule::unordered, std::move(elements), {}, min_count, max_count, 0, required_count, is_last_repeatable});
  }

  // Must be called after any change, so that a Matcher never enters a rule that cannot be completed.
  void mark_productive_rules();

  const std::vector<Rule>& get_rules() const { return rules_; }

  RuleId any_character = -1;    // One string character. Its repeats are Vocabulary::compute_mask's fast path.
  RuleId unique_item_end = -1;  // The closing quote of a string that must differ from its array's other items.
  // Whether some key or unique item has a limited length, so that a duplicate cannot always be extended.
  bool has_bounded_unique_strings = false;

 private:
  RuleId add_rule(Rule rule);

  std::vector<Rule> rules_;
  std::vector<RuleId> single_bytes_ = std::vector<RuleId>(256, -1);
};

}  // namespace qwren::schema
