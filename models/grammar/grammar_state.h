// The state of constrained decoding for one request.
#pragma once

#include "models/grammar/json_parser_state.h"
#include "models/grammar/schema.h"
#include "models/grammar/vocabulary.h"

namespace qwren::schema {

class GrammarState {
 public:
  // `schema` and `tokenizer` must outlive the state.
  GrammarState(const Schema& schema, const Tokenizer& tokenizer)
      : tokenizer_(tokenizer),
        matcher_(schema.make_matcher()),
        state_(matcher_.start()),
        parser_(matcher_.has_unique_items()) {}

  // Returns the length of the longest prefix of `draft` that the grammar allows.
  size_t count_allowed_tokens(const std::vector<Token>& draft);
  // Sets `banned` to the tokens that cannot follow the first `draft_length` tokens of `draft`. Returns whether the text
  // can end there.
  bool compute_mask(const Vocabulary& vocabulary, const std::vector<Token>& draft, size_t draft_length,
                    TokenSet& banned);
  // Returns false if `token` would repeat a key or a unique item, make that unavoidable, or nest too deeply. It is then
  // banned, and the caller must sample again.
  bool accept(Token token, double probability);

  // Returns the continuation that the schema forces, with whitespace like the model's so far.
  std::string get_forced_text();
  bool is_finished() const { return !matcher_.can_continue(state_); }
  bool is_below_min_count() const { return matcher_.is_below_min_count(state_); }
  const std::vector<FieldConfidence>& get_fields() const { return parser_.get_fields(); }

 private:
  const Tokenizer& tokenizer_;
  Matcher matcher_;
  Matcher::State state_;
  JsonParserState parser_;
  std::vector<Token> rejected_tokens_;  // at the current position
};

}  // namespace qwren::schema
