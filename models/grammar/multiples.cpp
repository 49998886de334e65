#include "models/grammar/multiples.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <tuple>

#include "ggml/base/error.h"
#include "models/grammar/automaton.h"
#include "models/grammar/matcher.h"

namespace qwren::schema {
namespace {

// The number `modulus / 10^scale`.
struct Divisor {
  int64_t modulus = 1;
  int scale = 0;
};

int64_t compute_power_of_ten(int exponent) { return std::llround(std::pow(10.0, exponent)); }

[[noreturn]] void throw_unsupported_divisor() {
  throw_invalid_input("\"multipleOf\" cannot be enforced: the divisor has too many digits");
}

Divisor read_divisor(const Json& json) {
  constexpr int max_scale = 9;
  const double value = json.as_number(DBL_MIN, DBL_MAX);
  for (int scale = 0; scale <= max_scale; ++scale) {
    const auto power = static_cast<double>(compute_power_of_ten(scale));
    const double modulus = std::round(value * power);
    if (modulus <= Automaton::max_state_count && modulus / power == value) return {std::llround(modulus), scale};
  }
  throw_unsupported_divisor();
}

Divisor compute_common_multiple(Divisor a, Divisor b) {
  const int scale = std::max(a.scale, b.scale);
  const int64_t modulus =
      std::lcm(a.modulus * compute_power_of_ten(scale - a.scale), b.modulus * compute_power_of_ten(scale - b.scale));
  if (modulus > static_cast<int64_t>(Automaton::max_state_count)) throw_unsupported_divisor();
  return {modulus, scale};
}

}  // namespace

// The product of the range's DFA and one that tracks the remainder of the digits.
RuleId add_multiple_rule(Grammar& grammar, NumberRange range, const std::vector<const Json*>& divisors,
                         const std::function<void(size_t)>& consume_steps) {
  Divisor divisor = read_divisor(*divisors[0]);
  for (const Json* other : divisors) divisor = compute_common_multiple(divisor, read_divisor(*other));
  // With more significant digits, a parser's rounding to a double could change the remainder.
  const int64_t limit = compute_power_of_ten(DBL_DIG - divisor.scale);
  range.set_minimum(-limit, true);
  range.set_maximum(limit, true);
  Grammar range_grammar;
  const RuleId range_rule = range.add_rule(range_grammar);
  range_grammar.mark_productive_rules();
  Matcher matcher(range_grammar, range_rule);

  // The range's state, the remainder, and the number of fraction digits in it, which is -1 before the point.
  using Key = std::tuple<Matcher::State, int64_t, int>;
  std::vector<Key> keys{{matcher.start(), 0, -1}};
  std::map<Key, int> state_ids;
  Automaton automaton;
  for (size_t index = 0; index < keys.size(); ++index) {
    if (index == Automaton::max_state_count) throw_unsupported_divisor();
    consume_steps(64);
    const auto [state, remainder, fraction_length] = keys[index];
    const int64_t padding = compute_power_of_ten(divisor.scale - std::max(0, fraction_length));
    const bool is_multiple = remainder * padding % divisor.modulus == 0;
    Automaton::State result{is_multiple && matcher.is_complete(state)};
    for (const char byte : std::string_view("-.0123456789")) {
      Key next{matcher.next(state, byte), remainder, byte == '.' ? 0 : fraction_length};
      if (std::get<0>(next) == Matcher::dead) continue;
      if (byte >= '0' && fraction_length == divisor.scale) {
        if (byte != '0' || !is_multiple) continue;
      } else if (byte >= '0') {
        std::get<1>(next) = (remainder * 10 + byte - '0') % divisor.modulus;
        if (fraction_length >= 0) ++std::get<2>(next);
      }
      const auto [entry, is_new] = state_ids.try_emplace(next, static_cast<int>(keys.size()));
      if (is_new) keys.push_back(next);
      result.transitions[entry->second].push_back({static_cast<char32_t>(byte), static_cast<char32_t>(byte)});
    }
    automaton.states.push_back(std::move(result));
  }
  CharacterRules character_rules;
  return automaton.add_rule(grammar, character_rules);
}

}  // namespace qwren::schema
