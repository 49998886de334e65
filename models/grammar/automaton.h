// A DFA over the characters of a string or number, for constraints that rules alone cannot intersect.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "models/grammar/characters.h"

namespace qwren::schema {

// The rules of the character sets so far, which the automata of one grammar share.
using CharacterRules = std::map<CharacterSet, RuleId>;

struct Automaton {
  static constexpr size_t max_state_count = 40'000;

  struct State {
    bool is_accepting = false;
    std::map<int, CharacterSet> transitions{};  // by target state
  };

  // Returns -1 if `state` has no transition on `character`.
  int find_target(int state, char32_t character) const;
  bool accepts(std::string_view text) const;
  bool is_empty() const;
  // Whether every accepted text is a proper prefix of another.
  bool is_extensible() const;
  void exclude_text(std::string_view text);
  // Matches the accepted texts of at most `max_length` characters, as they are written inside a JSON string.
  RuleId add_rule(Grammar& grammar, CharacterRules& character_rules, int max_length = unbounded) const;

  std::vector<State> states;  // The first is the start state.
};

}  // namespace qwren::schema
