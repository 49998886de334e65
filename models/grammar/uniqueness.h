// Keeps keys, and the strings of a "uniqueItems" array, distinct. That needs both the matcher and the parser.
#pragma once

#include "models/grammar/json_parser_state.h"
#include "models/grammar/matcher.h"

namespace qwren::schema {

// `state` is the matcher's state before `bytes`, and `parser` has just consumed them.
bool repeats_unique_item(Matcher& matcher, Matcher::State state, std::string_view bytes, const JsonParserState& parser);

// Whether the pending key or item, if any, can still become one that is not a duplicate. `state` and `parser` have
// consumed the same text.
bool can_avoid_duplicate(Matcher& matcher, Matcher::State state, const JsonParserState& parser);

// Whether `text` is a complete value from `start`, and repeats no key or unique item.
bool matches_value(Matcher& matcher, Matcher::State start, std::string_view text);

}  // namespace qwren::schema
