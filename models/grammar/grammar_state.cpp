#include "models/grammar/grammar_state.h"

#include "ggml/base/utf8.h"
#include "models/grammar/uniqueness.h"

namespace qwren::schema {

size_t GrammarState::count_allowed_tokens(const std::vector<Token>& draft) {
  Matcher::State state = state_;
  size_t count = 0;
  for (; count < draft.size() && rejected_tokens_.empty(); ++count) {
    const std::string_view bytes = tokenizer_.get_token_bytes(draft[count]);
    state = matcher_.next(state, bytes);
    if (bytes.empty() || !matcher_.can_continue(state)) break;
  }
  return count;
}

bool GrammarState::compute_mask(const Vocabulary& vocabulary, const std::vector<Token>& draft, size_t draft_length,
                                TokenSet& banned) {
  Matcher::State state = state_;
  for (size_t i = 0; i < draft_length; ++i) state = matcher_.next(state, tokenizer_.get_token_bytes(draft[i]));
  vocabulary.compute_mask(matcher_, state, banned);
  for (const Token token : rejected_tokens_) banned.insert(token);
  return matcher_.is_complete(state);
}

bool GrammarState::accept(Token token, double probability) {
  JsonParserState advanced = parser_;
  const std::string_view bytes = tokenizer_.get_token_bytes(token);
  const Matcher::State next_state = matcher_.next(state_, bytes);
  const bool is_parsed = advanced.push(bytes, probability);
  if (!is_parsed || repeats_unique_item(matcher_, state_, bytes, advanced) ||
      !can_avoid_duplicate(matcher_, next_state, advanced)) {
    rejected_tokens_.push_back(token);
    return false;
  }
  parser_ = std::move(advanced);
  state_ = next_state;
  rejected_tokens_.clear();
  matcher_.extend_step_budget(1);
  return true;
}

std::string GrammarState::get_forced_text() {
  constexpr size_t max_length = 64;
  std::string text;
  char previous_byte = parser_.get_last_byte();
  for (Matcher::State state = state_; text.size() < max_length && !matcher_.is_complete(state);) {
    // A string cannot contain a raw line feed, so one is allowed only between JSON tokens.
    const bool is_between_tokens = matcher_.next(state, '\n') != Matcher::dead;
    std::string allowed_bytes;
    for (int byte = ' ' + (is_between_tokens ? 1 : 0); byte < 256 && allowed_bytes.size() < 2; ++byte) {
      if (matcher_.next(state, static_cast<char>(byte)) != Matcher::dead) allowed_bytes += static_cast<char>(byte);
    }
    if (allowed_bytes.size() != 1) break;
    std::string piece =
        (is_between_tokens ? parser_.predict_whitespace(previous_byte, allowed_bytes[0]) : "") + allowed_bytes;
    if (text.empty()) piece.erase(0, std::min(parser_.get_whitespace().size(), piece.size() - 1));
    state = matcher_.next(state, piece);
    text += piece;
    previous_byte = allowed_bytes[0];
  }
  return Utf8Stream().push(text);
}

}  // namespace qwren::schema
