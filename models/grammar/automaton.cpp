#include "models/grammar/automaton.h"

#include <algorithm>

#include "ggml/base/utf8.h"

namespace qwren::schema {
namespace {

// Returns the length of the shortest path from each state to an accepting state, or `unbounded`.
std::vector<int> compute_distances(const std::vector<Automaton::State>& states) {
  std::vector<std::vector<int>> predecessors(states.size());
  std::vector<int> distances(states.size(), unbounded), queue;
  for (int state = 0; state < static_cast<int>(states.size()); ++state) {
    for (const auto& [target, characters] : states[state].transitions) {
      if (has_scalar_value(characters)) predecessors[target].push_back(state);
    }
    if (!states[state].is_accepting) continue;
    distances[state] = 0;
    queue.push_back(state);
  }
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const int state : predecessors[queue[i]]) {
      if (distances[state] != unbounded) continue;
      distances[state] = distances[queue[i]] + 1;
      queue.push_back(state);
    }
  }
  return distances;
}

// Whether `state` accepts every continuation.
bool is_universal_state(const std::vector<Automaton::State>& states, size_t state) {
  const auto loop = states[state].transitions.find(static_cast<int>(state));
  return states[state].is_accepting && loop != states[state].transitions.end() &&
         complement_ranges(loop->second).empty();
}

}  // namespace

int Automaton::find_target(int state, char32_t character) const {
  for (const auto& [target, characters] : states[state].transitions) {
    if (contains_character(characters, character)) return target;
  }
  return -1;
}

bool Automaton::accepts(std::string_view text) const {
  int state = 0;
  for (const char32_t character : decode_utf8(text)) {
    state = find_target(state, character);
    if (state < 0) return false;
  }
  return states[state].is_accepting;
}

bool Automaton::is_empty() const { return compute_distances(states)[0] == unbounded; }

bool Automaton::is_extensible() const {
  const std::vector<int> distances = compute_distances(states);
  const auto is_live = [&](const auto& entry) {
    return distances[entry.first] != unbounded && has_scalar_value(entry.second);
  };
  return std::all_of(states.begin(), states.end(), [&](const State& state) {
    return !state.is_accepting || std::any_of(state.transitions.begin(), state.transitions.end(), is_live);
  });
}

// Copies the states on the path of `text`, so that no other text reaches them.
void Automaton::exclude_text(std::string_view text) {
  if (!accepts(text)) return;
  int state = 0;
  for (const char32_t character : decode_utf8(text)) {
    const int target = find_target(state, character);
    const int copy = static_cast<int>(states.size());
    states.push_back(State(states[target]));
    std::map<int, CharacterSet>& transitions = states[state].transitions;
    CharacterSet removed = complement_ranges(transitions[target]);
    removed.push_back({character, character});
    transitions[target] = complement_ranges(removed);
    if (transitions[target].empty()) transitions.erase(target);
    transitions[copy] = {{character, character}};
    state = copy;
  }
  states[state].is_accepting = false;
}

RuleId Automaton::add_rule(Grammar& grammar, CharacterRules& character_rules, int max_length) const {
  const std::vector<int> distances = compute_distances(states);
  if (distances[0] == unbounded || distances[0] > max_length) return grammar.add_choice();
  std::vector<RuleId> state_rules(states.size(), -1);
  for (size_t state = 0; state < states.size(); ++state) {
    if (distances[state] == unbounded) continue;
    // A repeat of any character takes the fast path of Vocabulary::compute_mask.
    const bool is_free_text = max_length == unbounded && is_universal_state(states, state);
    state_rules[state] = is_free_text ? grammar.add_repeat(grammar.any_character, 0, unbounded)
                                      : grammar.add_state(distances[state], max_length);
  }
  for (size_t state = 0; state < states.size(); ++state) {
    if (state_rules[state] < 0 || grammar.get_rules()[state_rules[state]].kind != Rule::state) continue;
    for (const auto& [target, characters] : states[state].transitions) {
      if (state_rules[target] < 0) continue;
      const auto [entry, is_new] = character_rules.try_emplace(characters);
      if (is_new) entry->second = add_character_rule(grammar, characters);
      grammar.add_transition(state_rules[state], entry->second, state_rules[target]);
    }
  }
  return state_rules[0];
}

}  // namespace qwren::schema
