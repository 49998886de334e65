#include "models/grammar/uniqueness.h"

#include "ggml/base/json.h"
#include "ggml/base/utf8.h"

namespace qwren::schema {

bool repeats_unique_item(Matcher& matcher, Matcher::State state, std::string_view bytes,
                         const JsonParserState& parser) {
  size_t position = 0;
  for (const size_t offset : parser.get_duplicate_item_offsets()) {
    state = matcher.next(state, bytes.substr(position, offset - position));
    position = offset;
    if (matcher.is_in_unique_item(state)) return true;
  }
  return false;
}

// A depth-first search along the previous strings, for an allowed byte that leaves all of them.
bool can_avoid_duplicate(Matcher& matcher, Matcher::State state, const JsonParserState& parser) {
  if (!matcher.has_bounded_unique_strings()) return true;
  const auto pending = parser.get_pending_string();
  if (!pending) return true;
  std::set<std::string> previous_texts;
  for (const std::string& previous : *pending->previous_strings) previous_texts.insert(Json(previous).dump());
  std::vector<std::pair<Matcher::State, std::string>> worklist{{state, std::string(pending->text)}};
  while (!worklist.empty()) {
    const auto [current_state, text] = std::move(worklist.back());
    worklist.pop_back();
    // Whitespace before the opening quote changes nothing.
    for (int value = ' ' + (text.empty() ? 1 : 0); value < 256; ++value) {
      const auto byte = static_cast<char>(value);
      const Matcher::State next_state = matcher.next(current_state, byte);
      if (next_state == Matcher::dead) continue;
      const std::string extended = text + byte;
      const auto previous = previous_texts.lower_bound(extended);
      if (previous == previous_texts.end() || !starts_with(*previous, extended)) return true;
      if (*previous != extended) {
        worklist.emplace_back(next_state, extended);
      } else if (!pending->is_key && !matcher.is_in_unique_item(current_state)) {
        return true;
      }
    }
  }
  return false;
}

bool matches_value(Matcher& matcher, Matcher::State start, std::string_view text) {
  if (!matcher.is_complete(matcher.next(start, text))) return false;
  JsonParserState parser(matcher.has_unique_items());
  return parser.push(text, 1) && !repeats_unique_item(matcher, start, text, parser);
}

}  // namespace qwren::schema
