// Speculative decoding (Leviathan et al., 2023) for one request, without a draft model. Drafts come from the schema,
// from prompt lookup and from expected texts. A step verifies a draft as extra rows, so the output is the same as
// without it.
#pragma once

#include <array>

#include "ggml/base/utf8.h"
#include "models/engine/text/drafts/draft_policy.h"
#include "models/engine/text/drafts/text_aligner.h"
#include "models/grammar/grammar_state.h"

namespace qwren {

enum class DraftMode { never, adaptive, always };

// Sets `draft` to the tokens that followed the latest earlier occurrence of `text`'s last few tokens.
void find_prompt_lookup_draft(const std::vector<Token>& text, std::vector<Token>& draft);

struct Draft {
  std::vector<Token> tokens;
  std::vector<double> probabilities;  // of accepting all the tokens up to and including each
  bool is_from_expected_text = false;
};

class Drafter {
 public:
  // `tokenizer` must outlive the drafter.
  Drafter(const Tokenizer& tokenizer, std::vector<ExpectedTextSource> expected_texts);

  // Of the sources' drafts, the one with the most expected tokens. `context` is the prompt and the answer so far, and
  // `grammar` may be null. The result is valid until the next call.
  const Draft& propose_draft(const std::vector<Token>& context, schema::GrammarState* grammar, size_t max_length);
  // Scores every source's draft, scheduled or not, so that a source is used as soon as it becomes accurate.
  void record_token(Token token);

 private:
  // Hits come in runs, so a source has a hit rate for each length of its current run, up to a limit.
  using HitRates = std::array<double, 4>;

  class Source {
   public:
    explicit Source(const HitRates& prior_rates) : hit_rates_(prior_rates) {}

    // Fills the draft's probabilities, and returns their sum.
    double estimate_accepted_count();
    void record_token(Token token);

    Draft draft;

   private:
    HitRates hit_rates_;
    std::array<int, 4> sample_counts_{};
    size_t run_length_ = 0;
    size_t next_index_ = 0;  // in the draft; past its end after a miss
  };
  struct AlignedText {
    ExpectedTextSource get_text;
    std::optional<TextAligner> aligner{};
  };

  std::vector<Token> draft_from_text(AlignedText& text);

  const Tokenizer& tokenizer_;
  std::vector<Source> sources_;  // the schema, prompt lookup, then one for each of `texts_`
  std::vector<AlignedText> texts_;
  Utf8Stream utf8_;
  std::string answer_;  // kept only if there are `texts_`
};

}  // namespace qwren
