#include "models/grammar/characters.h"

#include <algorithm>

#include "ggml/base/json.h"
#include "ggml/base/utf8.h"

namespace qwren::schema {
namespace {

// The characters that need no escape, in ranges of equal UTF-8 length. Surrogates are excluded.
constexpr CharacterRange unescaped_ranges[] = {
    {' ', '!'}, {'#', '['}, {']', 0x7F}, {0x80, 0x7FF}, {0x800, 0xD7FF}, {0xE000, 0xFFFF}, {0x10000, max_code_point}};

// Matches the UTF-8 sequences from `low` to `high`, which have equal length.
RuleId add_utf8_range(Grammar& grammar, std::string_view low, std::string_view high) {
  int first = static_cast<unsigned char>(low[0]), last = static_cast<unsigned char>(high[0]);
  if (low.size() == 1) return grammar.add_byte_range(first, last);
  const std::string min_tail(low.size() - 1, '\x80'), max_tail(low.size() - 1, '\xBF');
  std::vector<RuleId> alternatives;
  const auto add_range = [&](int from, int to, std::string_view low_rest, std::string_view high_rest) {
    alternatives.push_back(
        grammar.add_sequence({grammar.add_byte_range(from, to), add_utf8_range(grammar, low_rest, high_rest)}));
  };
  if (first == last) {
    add_range(first, last, low.substr(1), high.substr(1));
    return alternatives[0];
  }
  if (low.substr(1) != min_tail) {
    add_range(first, first, low.substr(1), max_tail);
    ++first;
  }
  if (high.substr(1) != max_tail) {
    add_range(last, last, min_tail, high.substr(1));
    --last;
  }
  if (first <= last) add_range(first, last, min_tail, max_tail);
  return grammar.add_choice(alternatives);
}

std::string encode_code_point(char32_t character) {
  std::string bytes;
  append_utf8(bytes, character);
  return bytes;
}

}  // namespace

CharacterSet complement_ranges(CharacterSet characters) {
  std::sort(characters.begin(), characters.end());
  CharacterSet complement;
  char32_t next = 0;
  for (const auto [first, last] : characters) {
    if (first > next) complement.push_back({next, first - 1});
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= max_code_point) complement.push_back({next, max_code_point});
  return complement;
}

bool contains_character(const CharacterSet& characters, char32_t character) {
  return std::any_of(characters.begin(), characters.end(),
                     [&](CharacterRange range) { return range.first <= character && character <= range.last; });
}

bool has_scalar_value(const CharacterSet& characters) {
  return std::any_of(characters.begin(), characters.end(),
                     [](CharacterRange range) { return range.first < 0xD800 || range.last > 0xDFFF; });
}

RuleId add_character_rule(Grammar& grammar, const CharacterSet& characters) {
  std::vector<RuleId> alternatives, escapes;
  for (const auto [first, last] : characters) {
    for (const CharacterRange range : unescaped_ranges) {
      const char32_t from = std::max(first, range.first), to = std::min(last, range.last);
      if (from <= to) alternatives.push_back(add_utf8_range(grammar, encode_code_point(from), encode_code_point(to)));
    }
    for (char32_t c = first; c <= std::min(last, U'\\'); ++c) {
      if (c >= ' ' && c != '"' && c != '\\') continue;
      const std::string quoted = Json(encode_code_point(c)).dump();
      escapes.push_back(grammar.add_literal(quoted.substr(2, quoted.size() - 3)));
    }
  }
  // The escapes share their backslash, so that a matcher state has one parse stack for all of them.
  if (!escapes.empty())
    alternatives.push_back(grammar.add_sequence({grammar.add_literal("\\"), grammar.add_choice(escapes)}));
  return grammar.add_choice(alternatives);
}

RuleId add_any_character_rule(Grammar& grammar) {
  const RuleId hex = grammar.add_byte_set("0123456789abcdefABCDEF"), d = grammar.add_byte_set("dD");
  const RuleId code_unit =
      grammar.add_choice({grammar.add_sequence({grammar.add_byte_set("0123456789abcefABCEF"), hex, hex, hex}),
                          grammar.add_sequence({d, grammar.add_byte_range('0', '7'), hex, hex}),
                          grammar.add_sequence({d, grammar.add_byte_set("89abAB"), hex, hex, grammar.add_literal("\\u"),
                                                d, grammar.add_byte_set("cdefCDEF"), hex, hex})});
  const RuleId escaped = grammar.add_choice(
      {grammar.add_byte_set("\"\\/bfnrt"), grammar.add_sequence({grammar.add_literal("u"), code_unit})});
  return grammar.add_choice({add_character_rule(grammar, complement_ranges({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}})),
                             grammar.add_sequence({grammar.add_literal("\\"), escaped})});
}

}  // namespace qwren::schema
